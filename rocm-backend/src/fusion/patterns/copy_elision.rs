//! A rope or an attention writes its result where a copy would have moved it.

use crate::fusion::graph::{Graph, Op};
use crate::ir::alias::{destinations, seen_through};
use crate::ir::Kind;

pub fn apply(graph: &mut Graph, at: usize) -> Option<()> {
    let copy = graph.op(at).filter(|op| matches!(op.kind, Kind::Copy))?;
    let (early, source) = graph.source(&copy.inputs[0], at)?;
    matches!(
        source.kind,
        Kind::Rope(_) | Kind::NormRope(..) | Kind::Attention(..)
    )
    .then_some(())?;
    let output = seen_through(
        &source.output,
        &destinations(&copy.inputs[0], &copy.output)?,
    )?;
    // Attention can swap heads and positions. The verifier knows what a rope can write.
    let fits =
        !matches!(source.kind, Kind::Attention(..)) || output.clone().transposed(1, 2).is_whole();
    let fused = fits.then(|| Op {
        output,
        ..source.clone()
    })?;
    graph.replace(at, fused, &[early])
}
