//! Attention in f32 between casts from and to a half type is precise attention in that type.

use crate::fusion::graph::{Graph, View};
use crate::ir::alias::seen_through;
use crate::ir::{DType, Kind};

pub fn apply(graph: &mut Graph, at: usize) -> Option<()> {
    let cast = graph.op(at).filter(|op| matches!(op.kind, Kind::Cast))?;
    let (place, attend) = graph.source(&cast.inputs[0], at)?;
    let dtype = cast.output.dtype;
    let Kind::Attention(mut attention, has) = attend.kind else {
        return None;
    };
    let narrows = attend.output.dtype == DType::F32 && matches!(dtype, DType::F16 | DType::BF16);
    (narrows && cast.inputs[0].is_whole()).then_some(())?;

    let uncast = |input: usize| before_cast(graph, &attend.inputs[input], place, dtype);
    let (q, k, v) = (uncast(0)?, uncast(1)?, uncast(2)?);
    let mut fused = attend.clone();
    attention.precise = true;
    fused.kind = Kind::Attention(attention, has);
    fused.inputs[..3].swap_with_slice(&mut [q.1, k.1, v.1]);
    fused.output = cast.output.reshaped(&attend.output.dims);
    graph.replace(at, fused, &[place, q.0, k.0, v.0])
}

/// The place of the cast from `dtype` that makes the view, and the same elements before it.
pub fn before_cast(
    graph: &Graph,
    view: &View,
    reader: usize,
    dtype: DType,
) -> Option<(usize, View)> {
    let (early, source) = graph.source(view, reader)?;
    (matches!(source.kind, Kind::Cast) && source.inputs[0].dtype == dtype).then_some(())?;
    Some((early, seen_through(view, &source.inputs[0])?))
}
