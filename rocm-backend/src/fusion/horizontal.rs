//! Horizontal fusion: ops that do not depend on each other share a launch.

use super::graph::{Graph, Op};
use crate::arch::Target;
use crate::lower::{joins_multi_tensor, joins_ropes_and_copies, Group};

/// How many ops ahead work is looked for.
pub const REACH: usize = 12;

type Joins = fn(&[&Op], &Op, &Target) -> bool;

/// The places of the op at `first` and of the later ones that can join it, and `may`.
pub fn find(
    graph: &Graph,
    first: usize,
    may: impl Fn(usize) -> bool,
) -> Option<(Vec<usize>, Group)> {
    let kernels: [(Joins, _); 2] = [
        (joins_ropes_and_copies, Group::RopesAndCopies),
        (joins_multi_tensor, Group::MultiTensor),
    ];
    let (op, target) = (graph.op(first)?, graph.target);
    let (joins, group) = (kernels.into_iter()).find(|(joins, _)| joins(&[], op, target))?;
    let (mut places, mut members) = (vec![first], vec![op]);
    for (at, op) in graph.after(first).take(REACH) {
        if may(at) && joins(&members, op, target) && graph.is_ready(at, &[]) {
            places.push(at);
            members.push(op);
        }
    }
    Some((places, group))
}
