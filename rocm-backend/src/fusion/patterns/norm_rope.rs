//! A rope takes the RMS norm of each head that comes before it.

use crate::fusion::graph::Graph;
use crate::ir::alias::seen_through;
use crate::ir::{Kind, Normalize};

pub fn apply(graph: &mut Graph, at: usize) -> Option<()> {
    let rope = graph.op(at)?;
    let Kind::Rope(pairs) = rope.kind else {
        return None;
    };
    let heads = &rope.inputs[0];
    let (early, norm) = graph.source(heads, at)?;
    let (Kind::Normalize(Normalize::RmsNorm, epsilon), [rows, gain]) =
        (norm.kind, &norm.inputs[..])
    else {
        return None;
    };
    // Each head must be one of the norm's rows.
    let mut fused = heads.has_vector_rows(heads.dims[3]).then(|| rope.clone())?;
    fused.kind = Kind::NormRope(pairs, epsilon);
    fused.inputs[0] = seen_through(heads, rows)?;
    fused.inputs.push(gain.clone());
    graph.replace(at, fused, &[early])
}
