//! matmul, scale, mask, softmax and matmul are attention. The scale and the mask may be missing.

use super::decomposed::scaling;
use crate::fusion::graph::{fused, Graph, View};
use crate::ir::span::collapsed;
use crate::ir::{Attention, AttentionInputs, Binary, DType, Kind, Normalize, Scalar, Size, Symbol};
use arrayvec::ArrayVec;

/// As (batch, head, row, column).
fn with_heads(view: &View) -> View {
    (view.rank()..4).fold(view.clone(), |view, _| view.repeated(0, Symbol::ONE))
}

pub fn apply(graph: &mut Graph, at: usize) -> Option<()> {
    let weigh = graph.op(at).filter(|op| matches!(op.kind, Kind::Matmul))?;
    let mut absorbed = ArrayVec::<usize, 7>::new();
    let mut source_of = |view| {
        let (place, op) = graph.exact_source(view, absorbed.last().copied().unwrap_or(at))?;
        absorbed.push(place);
        Some(op)
    };
    // Some models take the softmax of halves in f32.
    let mut step = source_of(&weigh.inputs[0])?;
    if let Kind::Cast = step.kind {
        step = source_of(&step.inputs[0])?;
    }
    matches!(step.kind, Kind::Normalize(Normalize::Softmax, _)).then_some(())?;
    step = source_of(&step.inputs[0])?;
    if let Kind::Cast = step.kind {
        step = source_of(&step.inputs[0])?;
    }
    let (mut mask, mut fill, mut scale) = (None, None, Scalar::constant(1.0));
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
        softcap: None,
        window: [None; 2],
        max_seqlen: [Symbol::ZERO; 2],
        nan_if_hidden: true,
        precise: false,
    };
    let (k, v) = (with_heads(k).transposed(2, 3), with_heads(&weigh.inputs[1]));
    let inputs = AttentionInputs {
        mask: mask.map(with_heads),
        fill: fill.map(|value| value.restrided(&[], &[])),
        ..AttentionInputs::plain(with_heads(q), k, v)
    };
    let (inputs, has) = inputs.into_list();
    let kind = Kind::Attention(attention, has);
    graph.replace(
        at,
        fused("attention", kind, inputs, with_heads(&weigh.output)),
        &absorbed,
    )
}

fn condition_and_scalar(condition: &View, value: &View) -> bool {
    condition.dtype == DType::U8 && collapsed(value).iter().all(|span| span.strides[0] == 0)
}
