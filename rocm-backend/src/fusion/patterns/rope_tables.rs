//! A rope in f32 reads its cosines and sines as the halves that they were cast from.

use crate::fusion::graph::Graph;
use crate::ir::alias::seen_through;
use crate::ir::{DType, Kind};

pub fn apply(graph: &mut Graph, at: usize) -> Option<()> {
    let op = graph.op(at)?;
    (matches!(op.kind, Kind::Rope(_)) && op.output.dtype == DType::F32).then_some(())?;
    [1, 2]
        .map(|table| skip_cast(graph, at, table))
        .into_iter()
        .flatten()
        .next()
}

fn skip_cast(graph: &mut Graph, at: usize, table: usize) -> Option<()> {
    let rope = graph.op(at)?;
    let &[early] = graph.writers(&rope.inputs[table]) else {
        return None;
    };
    let cast = graph.op(early).filter(|_| early < at)?;
    let widens = matches!(cast.kind, Kind::Cast)
        && cast.output.is_whole()
        && matches!(cast.inputs[0].dtype, DType::F16 | DType::BF16);
    let mut fused = widens.then(|| rope.clone())?;
    fused.inputs[table] = seen_through(&rope.inputs[table], &cast.inputs[0])?;
    graph.bypass(at, fused, early)
}
