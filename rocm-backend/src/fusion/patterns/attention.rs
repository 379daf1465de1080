//! A matmul, what is done to its scores, a softmax and a matmul are attention.

use super::attention_casts::before_cast;
use super::scores::{has_weights, Scores, Term};
use crate::fusion::graph::{fused, Graph, Miss, Op, View};
use crate::ir::alias::reshaped;
use crate::ir::{verify, Attention, AttentionInputs, DType, Kind, Mask, Size, Symbol, MAX_MASKS};

/// More rows than this are taken for a text, and not for the heads of multi-query attention.
const MAX_GROUP: usize = 64;

pub fn apply(graph: &mut Graph, at: usize) -> Option<()> {
    let weigh = graph.op(at).filter(|op| matches!(op.kind, Kind::Matmul))?;
    has_weights(graph, (at, weigh)).then_some(())?;
    let (pattern, outcome) = ("attention", fuse(graph, at));
    outcome
        .map_err(|reason| graph.misses.push(Miss { pattern, reason }))
        .ok()
}

fn fuse(graph: &mut Graph, at: usize) -> Result<(), String> {
    let Some(weigh) = graph.op(at) else {
        return Ok(());
    };
    let scores = Scores::find(graph, (at, weigh))?;
    if scores.terms.len() > MAX_MASKS {
        return Err(format!(
            "the scores have more than {MAX_MASKS} masks and biases"
        ));
    }
    let found = (scores.shapes().into_iter()).find_map(|shape| in_shape(&scores, weigh, shape));
    let mut op = found.ok_or("no batch, heads and queries fit the strides of all its operands")?;
    let Scores {
        mut absorbed,
        bypassed,
        ..
    } = scores;
    // Scores are f32 in any case, so queries and keys need not be widened for them.
    let of_values = op.output.dtype;
    for view in op.inputs[..2]
        .iter_mut()
        .filter(|view| view.dtype == DType::F32)
    {
        if let Some((cast, narrow)) = before_cast(graph, view, at, of_values) {
            absorbed.push(cast);
            *view = narrow;
        }
    }
    verify(op.name, &op.kind, &op.inputs, &op.output).map_err(|refusal| refusal.to_string())?;
    graph
        .replace(at, op, &absorbed)
        .ok_or("an operand is overwritten before the last matmul")?;
    bypassed
        .into_iter()
        .for_each(|at| _ = graph.remove_if_unread(at));
    Ok(())
}

fn in_shape(
    scores: &Scores,
    weigh: &Op,
    shape @ [batch, heads, queries]: [Symbol; 3],
) -> Option<Op> {
    let by_row = |view: &View| reshaped(view, &[batch, heads, queries, *view.dims.last()?]);
    let [q, k] = [0, 1].map(|input| &scores.product.inputs[input]);
    let last = k.rank() - 1;
    let mut k = by_head(&k.clone().transposed(last - 1, last), q, shape)?;
    let mut v = by_head(&weigh.inputs[1], &weigh.inputs[0], shape)?;
    let (mut q, mut output) = (by_row(q)?, by_row(&weigh.output)?);
    let (mut masks, mut fills_zeros) = ([const { None }; MAX_MASKS], [false; MAX_MASKS]);
    for (at, term) in scores.terms.iter().enumerate() {
        (masks[at], fills_zeros[at]) = (Some(mask_in(term, shape, k.dims[2])?), term.fills_zeros);
    }
    if [&k, &v]
        .iter()
        .all(|view| view.dims[1] == 1 || view.strides[1] == 0)
    {
        (k.dims[1], v.dims[1]) = (Symbol::ONE, Symbol::ONE);
    }
    // Rows with the same keys and the same masks may as well be the heads of one query.
    let mut of_masks = Vec::from_iter(masks.iter_mut().flatten().map(|mask| &mut mask.values));
    let is_alike = !of_masks.is_empty() && of_masks.iter().all(|mask| mask.strides[2] == 0);
    if heads == 1 && is_alike && queries <= MAX_GROUP {
        of_masks.extend([&mut q, &mut output]);
        of_masks
            .into_iter()
            .for_each(|view| *view = view.clone().transposed(1, 2));
    }
    let attention = Attention {
        softcap: scores.softcap,
        fills_zeros,
        zeroed: scores.zeroed,
        nan_if_hidden: scores.zeroed.is_none(),
        ..Attention::plain(scores.scale)
    };
    let inputs = AttentionInputs {
        masks,
        ..AttentionInputs::plain(q, k, v)
    };
    let (inputs, has) = inputs.into_list();
    Some(fused(
        "attention",
        Kind::Attention(attention, has),
        inputs,
        output,
    ))
}

/// Keys or values, (…, key, element), as (batch, head, key, element). `lhs` is what they multiply.
fn by_head(view: &View, lhs: &View, [batch, heads, queries]: [Symbol; 3]) -> Option<View> {
    let (at, &[keys, size]) = (view.rank() - 2, view.dims.last_chunk()?);
    let for_each_row = view.clone().repeated(at, lhs.dims[at]);
    let mut found = reshaped(&for_each_row, &[batch, heads, queries, keys, size])?;
    let (_, stride) = (found.dims.remove(2), found.strides.remove(2));
    (queries == 1 || stride == 0).then_some(found)
}

/// With a fifth dimension, if the keys are the rows and columns of an image.
fn mask_in(term: &Term, [batch, heads, queries]: [Symbol; 3], keys: Symbol) -> Option<Mask<View>> {
    let (values, inner) = (term.mask.values, *term.mask.values.dims.last()?);
    let split = || reshaped(values, &[batch, heads, queries, keys / inner, inner]);
    Some(Mask {
        values: reshaped(values, &[batch, heads, queries, keys]).or_else(split)?,
        fill: term.mask.fill.map(|fill| fill.restrided(&[], &[])),
    })
}
