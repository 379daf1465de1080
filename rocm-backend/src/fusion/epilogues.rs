//! A convolution absorbs the elementwise ops that follow it: a bias, a batch norm, a residual, an
//! activation. It then runs in the place of the last, after those that make their other inputs.

use super::graph::{fused, Graph, Op};
use crate::ir::alias::reshaped;
use crate::ir::{is_pointwise_float, Expr, Kind};
use crate::lower::suits_pointwise;

pub fn apply(graph: &mut Graph, at: usize) -> Option<()> {
    let op = graph.op(at)?;
    (!op.is_update && op.output.is_whole()).then_some(())?;
    let (early, fused) = op.inputs.iter().enumerate().find_map(|(input, view)| {
        let (early, source) = graph.source(view, at).filter(|_| view.is_whole())?;
        let fused = after_conv(source, input, op)?;
        let suits = |view| suits_pointwise(view, graph.target);
        let mut added = fused.inputs[source.inputs.len()..].iter();
        (added.all(suits) && suits(&fused.output)).then_some(())?;
        Some((early, fused))
    })?;
    graph.replace(at, fused, &[early])
}

fn after_conv(source: &Op, input: usize, op: &Op) -> Option<Op> {
    let (conv, before) = match source.kind {
        Kind::Conv(conv) => (conv, Expr::IDENTITY),
        Kind::ConvEpilogue(conv, expr) => (conv, expr),
        _ => return None,
    };
    // With an empty operand the sums are only a fill.
    let is_real = source.views().all(|view| view.count() > 0);
    (is_real && is_pointwise_float(&source.output)).then_some(())?;
    let expr = before.feeding(op.as_expr()?, input, Expr::<usize>::MAX_CONV_INPUTS)?;
    let (dims, mut inputs) = (&source.output.dims, source.inputs.clone());
    for other in op.inputs[..input].iter().chain(&op.inputs[input + 1..]) {
        inputs.push(reshaped(other, &[dims[0], dims[1], dims[2] * dims[3]])?);
    }
    let kind = Kind::ConvEpilogue(conv, expr);
    Some(fused(source.name, kind, inputs, op.output.reshaped(dims)))
}
