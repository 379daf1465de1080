//! Mixtures of experts: their slots need not be sorted, and a token's are added up at once.

use crate::fusion::graph::{Graph, Op, View};
use crate::ir::{DType, Indexing, Kind, Reduction};
use crate::lower::fusable_linear;

/// Models sort the slots by expert, and give the sort's order as the slots' output rows. That is
/// the same as to leave each slot in its row.
pub fn unsort(graph: &mut Graph, at: usize) -> Option<()> {
    let op = graph.op(at)?;
    let [_, _, experts, rows, ..] = &op.inputs[..] else {
        return None;
    };
    let maker = |view: &View| graph.maker(view, at).filter(|_| view.is_whole());
    let ((gather_at, gather), (sort_at, sort)) = (maker(experts)?, maker(rows)?);
    let (
        Kind::ArgSort { .. },
        Kind::Index {
            op: Indexing::Gather,
            ..
        },
        [ids, order],
    ) = (sort.kind, gather.kind, &gather.inputs[..])
    else {
        return None;
    };
    let is_one_row = ids.rank() == 1 && ids.dims == sort.output.dims;
    (is_one_row && *order == sort.output && rows.dtype == DType::U32).then_some(())?;
    let mut fused = op.clone();
    fused.inputs.splice(2..4, [ids.clone()]);
    graph.bypass(at, fused, gather_at)?;
    graph.remove_if_unread(sort_at)
}

/// The sum over each token's slots.
pub fn sum_slots(graph: &mut Graph, at: usize) -> Option<()> {
    let sum = graph
        .op(at)
        .filter(|op| matches!(op.kind, Kind::Reduce(Reduction::Sum)))?;
    let (slots, (early, product)) = (&sum.inputs[0], graph.source(&sum.inputs[0], at)?);
    let Kind::GroupedMatmul(quant) = product.kind else {
        return None;
    };
    let (last, columns) = (slots.rank().checked_sub(2)? + 1, product.output.dims[1]);
    let is_kept = |dim: usize| sum.output.dims[dim] == slots.dims[dim];
    let is_over_slots = sum.output.dims[last - 1] == 1 && (0..last - 1).chain([last]).all(is_kept);
    (is_over_slots && slots.is_whole() && slots.dims[last] == columns).then_some(())?;
    // With many slots for each expert, tiles are worth more than this launch.
    fusable_linear(product, graph.target)?;
    let fused = Op {
        kind: Kind::GroupedMatmulSum(quant),
        output: sum
            .output
            .reshaped(&[sum.output.count() / columns, columns]),
        ..product.clone()
    };
    fusable_linear(&fused, graph.target)?;
    graph.replace(at, fused, &[early])
}
