//! matmul, scale, mask, softmax and matmul are attention. The scale and the mask may be missing.

use super::scaling;
use crate::fusion::Window;
use crate::launch::joint::{collapse, spans_of};
use crate::{Attention, AttentionInputs, Binary, Kind, Normalize, Op, View};
use arrayvec::ArrayVec;

/// As (batch, head, row, column).
fn with_heads(view: &View) -> View {
    (view.rank()..4).fold(view.clone(), |view, _| view.repeated(0, 1))
}

pub fn apply(window: &mut Window, at: usize) -> Option<()> {
    let weigh = window.op(at).filter(|op| matches!(op.kind, Kind::Matmul))?;
    let mut absorbed = ArrayVec::<usize, 7>::new();
    let mut source_of = |view| {
        let (place, op) = window.exact_source(view, absorbed.last().copied().unwrap_or(at))?;
        absorbed.push(place);
        Some(op)
    };
    // Some models take the softmax of halves in f32.
    let mut step = source_of(&weigh.inputs[0])?;
    if let Kind::Cast = step.kind {
        step = source_of(&step.inputs[0])?;
    }
    matches!(
        step.kind,
        Kind::Normalize {
            op: Normalize::Softmax,
            ..
        }
    )
    .then_some(())?;
    step = source_of(&step.inputs[0])?;
    if let Kind::Cast = step.kind {
        step = source_of(&step.inputs[0])?;
    }
    let (mut mask, mut fill, mut scale) = (None, None, 1.0);
    match (step.kind, &step.inputs[..]) {
        (Kind::Binary(Binary::Add), [scores, addend]) => {
            (step, mask) = (source_of(scores)?, Some(addend))
        }
        (Kind::Select, [hidden, value, scores]) if condition_and_scalar(hidden, value) => {
            (step, mask, fill) = (source_of(scores)?, Some(hidden), Some(value));
        }
        _ => {}
    }
    if let Some(factor) = scaling(step) {
        (step, scale) = (source_of(&step.inputs[0])?, factor);
    }
    let (Kind::Matmul, [q, k]) = (step.kind, &step.inputs[..]) else {
        return None;
    };

    let attention = Attention {
        scale,
        cap: None,
        window: [None; 2],
        longest: [0; 2],
        nan_if_hidden: true,
        precise: false,
    };
    let inputs = AttentionInputs {
        q: with_heads(q),
        k: with_heads(k).transposed(2, 3),
        v: with_heads(&weigh.inputs[1]),
        mask: mask.map(with_heads),
        fill: fill.map(|value| value.restrided(&[], &[])),
        slopes: None,
        starts: None,
        pages: None,
        ranges: None,
    };
    let fused = Op::attention("attention", attention, inputs, with_heads(&weigh.output));
    fused.check(window.pending(at)?.submitter.gpu).ok()?;
    window.replace(at, fused, &absorbed)
}

fn condition_and_scalar(condition: &View, value: &View) -> bool {
    let spans = collapse(spans_of([value], value.rank()));
    condition.dtype == crate::DType::U8 && spans.iter().all(|span| span.strides == [0])
}
