//! An elementwise op absorbs the one that makes an input for it alone.

use super::graph::{fused, Graph, Op, View};
use crate::ir::alias::{destinations, seen_through};
use crate::ir::{Expr, Kind};
use crate::lower::suits_pointwise;

pub fn apply(graph: &mut Graph, at: usize) -> Option<()> {
    let op = graph.op(at)?;
    let (early, fused) = op.inputs.iter().enumerate().find_map(|(input, view)| {
        let (early, source) = graph.source(view, at)?;
        let fused = match (source.kind, op.kind) {
            (Kind::Copy, Kind::Copy) => one_copy(source, view, op)?,
            _ => one_expr(graph, source, input, op)?,
        };
        Some((early, fused))
    })?;
    graph.replace(at, fused, &[early])
}

/// Two copies stay a copy. An expression would pass them through f32, which changes NaNs' bits.
fn one_copy(first: &Op, between: &View, second: &Op) -> Option<Op> {
    let (src, dst) = match seen_through(between, &first.inputs[0]) {
        Some(src) => (src, second.output.clone()),
        None => {
            let places = destinations(between, &second.output)?;
            (
                first.inputs[0].clone(),
                seen_through(&first.output, &places)?,
            )
        }
    };
    Some(fused(second.name, Kind::Copy, vec![src], dst))
}

fn one_expr(graph: &Graph, source: &Op, input: usize, op: &Op) -> Option<Op> {
    let (expr, view) = (
        source
            .as_expr()?
            .feeding(op.as_expr()?, input, Expr::<usize>::MAX_INPUTS)?,
        &op.inputs[input],
    );
    let output = match op.kind {
        Kind::Copy => destinations(view, &op.output)?,
        _ => view.is_whole().then(|| op.output.clone())?,
    };
    let others = (op.inputs[..input].iter()).chain(&op.inputs[input + 1..]);
    let inputs = source.inputs.iter().chain(others).cloned().collect();
    let fused = fused(op.name, Kind::Pointwise(expr), inputs, output);
    let suits = fused
        .views()
        .all(|view| suits_pointwise(view, graph.target));
    suits.then_some(fused)
}
