//! The edges of the graph, and the order of its nodes. Nothing here recurses, since a graph can be
//! far deeper than a stack.

use crate::op::{BackpropOp, Op, ReduceOp, UnaryOp};
use crate::Tensor;
use std::collections::HashSet;

/// One list of the operands serves both kinds of reference.
macro_rules! operands {
    ($op:expr) => {
        match $op {
            Op::Cat(all, _) | Op::Rule(all, _) => Vec::from_iter(all),
            Op::IndexAdd(a, b, c, _)
            | Op::Scatter(a, b, c, _)
            | Op::ScatterAdd(a, b, c, _)
            | Op::CustomOp3(a, b, c, _)
            | Op::WhereCond(a, b, c) => vec![a, b, c],
            Op::Conv1D { arg, kernel, .. }
            | Op::Conv2D { arg, kernel, .. }
            | Op::ConvTranspose1D { arg, kernel, .. }
            | Op::ConvTranspose2D { arg, kernel, .. } => vec![arg, kernel],
            Op::Binary(a, b, _)
            | Op::Matmul(a, b)
            | Op::Gather(a, b, _)
            | Op::IndexSelect(a, b, _)
            | Op::SliceScatter0(a, b, _)
            | Op::CustomOp2(a, b, _) => vec![a, b],
            Op::Affine { arg, .. }
            | Op::AvgPool2D { arg, .. }
            | Op::MaxPool2D { arg, .. }
            | Op::UpsampleBilinear2D { arg, .. }
            | Op::UpsampleNearest1D { arg, .. }
            | Op::UpsampleNearest2D { arg, .. }
            | Op::Broadcast(arg)
            | Op::Cmp(arg, _)
            | Op::Copy(arg)
            | Op::CustomOp1(arg, _)
            | Op::Elu(arg, _)
            | Op::Narrow(arg, ..)
            | Op::Permute(arg, _)
            | Op::Powf(arg, _)
            | Op::Reduce(arg, ..)
            | Op::Reshape(arg)
            | Op::ToDType(arg)
            | Op::ToDevice(arg)
            | Op::Transpose(arg, ..)
            | Op::Unary(arg, _) => vec![arg],
        }
    };
}

pub(super) fn operands(op: &Op) -> Vec<&Tensor> {
    operands!(op)
}

pub(super) fn operands_mut(op: &mut Op) -> Vec<&mut Tensor> {
    operands!(op)
}

/// The operands that a gradient can reach from the node.
fn sources(node: &Tensor) -> Vec<&Tensor> {
    use UnaryOp::{Ceil, Floor, Round, Sign};
    match node.op() {
        _ if node.is_variable() || node.dtype().is_int() => Vec::new(),
        // Their slope is zero wherever they have one.
        Some(Op::Unary(_, Ceil | Floor | Round | Sign))
        | Some(Op::Reduce(_, ReduceOp::ArgMin | ReduceOp::ArgMax, _))
        | Some(Op::Affine { mul: 0., .. })
        | None => Vec::new(),
        Some(Op::ToDType(arg)) if arg.dtype().is_int() => Vec::new(),
        Some(op) => operands(op),
    }
}

/// It stands for a tensor that was written in place.
fn is_dead_end(node: &Tensor) -> bool {
    matches!(node.op(), Some(Op::Rule(inputs, _)) if inputs.is_empty())
}

/// The nodes between `root` and the variables, the newest first. So each gradient is used as soon
/// after it was made as its tensor was, and the same holds for its memory.
pub(crate) fn sorted_nodes(root: &Tensor) -> Vec<&Tensor> {
    let (mut nodes, mut seen, mut next) = (vec![root], HashSet::from([root.id()]), 0);
    while let Some(&node) = nodes.get(next) {
        let is_new = |source: &&Tensor| source.track_op() && seen.insert(source.id());
        nodes.extend(sources(node).into_iter().filter(is_new));
        next += 1;
    }
    nodes.sort_unstable_by_key(|node| node.id());
    seen.clear();
    nodes.retain(|node| {
        let leads_to_variable = node.is_variable()
            || is_dead_end(node)
            || (sources(node).iter()).any(|source| seen.contains(&source.id()));
        leads_to_variable && seen.insert(node.id())
    });
    nodes.reverse();
    nodes
}

/// The same node and value, from which no graph grows.
pub(crate) fn untracked(tensor: &Tensor) -> Tensor {
    match tensor.track_op() {
        true => tensor.relabelled(tensor.id(), None, BackpropOp::none(), false),
        false => tensor.clone(),
    }
}

/// A custom op's `bwd` gets its operands as they were.
pub(crate) fn untracked_op(op: &Op) -> Op {
    let mut op = op.clone();
    if !matches!(
        op,
        Op::CustomOp1(..) | Op::CustomOp2(..) | Op::CustomOp3(..)
    ) {
        for operand in operands_mut(&mut op) {
            *operand = untracked(operand);
        }
    }
    op
}

/// Drops the op, and all of the graph that only it keeps.
pub(crate) fn dismantle(op: Op) {
    let mut ops = vec![op];
    while let Some(op) = ops.pop() {
        let held = Vec::from_iter(operands(&op).into_iter().cloned());
        drop(op);
        ops.extend(held.into_iter().filter_map(Tensor::into_op));
    }
}
