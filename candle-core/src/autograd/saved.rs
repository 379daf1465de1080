//! What a node keeps of its operands.

use super::graph::operands_mut;
use super::rule::dead_end;
use crate::op::{BinaryOp, Op, ReduceOp, UnaryOp};
use crate::{Storage, Tensor};

/// Whether the op's gradients depend on the values of its operand number `at`.
fn reads_operand(op: &Op, at: usize) -> bool {
    use UnaryOp::*;
    match op {
        Op::Binary(_, _, BinaryOp::Add | BinaryOp::Sub) => false,
        Op::Binary(_, rhs, BinaryOp::Div) => at == 1 || rhs.track_op(),
        Op::Binary(arg, kernel, BinaryOp::Mul)
        | Op::Matmul(arg, kernel)
        | Op::Conv1D { arg, kernel, .. }
        | Op::Conv2D { arg, kernel, .. }
        | Op::ConvTranspose1D { arg, kernel, .. }
        | Op::ConvTranspose2D { arg, kernel, .. } => [kernel, arg][at].track_op(),
        Op::Unary(_, op) => !matches!(op, Exp | Neg | Relu | Sqrt | Tanh),
        Op::Reduce(_, op, _) => *op != ReduceOp::Sum,
        Op::WhereCond(..) => at == 0,
        Op::Gather(..)
        | Op::IndexSelect(..)
        | Op::IndexAdd(..)
        | Op::Scatter(..)
        | Op::ScatterAdd(..) => at == 1,
        Op::Binary(..)
        | Op::Elu(..)
        | Op::Powf(..)
        | Op::MaxPool2D { .. }
        | Op::CustomOp1(..)
        | Op::CustomOp2(..)
        | Op::CustomOp3(..) => true,
        Op::Affine { .. }
        | Op::AvgPool2D { .. }
        | Op::UpsampleBilinear2D { .. }
        | Op::UpsampleNearest1D { .. }
        | Op::UpsampleNearest2D { .. }
        | Op::Broadcast(_)
        | Op::Cat(..)
        | Op::Cmp(..)
        | Op::Copy(_)
        | Op::Narrow(..)
        | Op::Permute(..)
        | Op::Reshape(_)
        | Op::Rule(..)
        | Op::SliceScatter0(..)
        | Op::ToDType(_)
        | Op::ToDevice(_)
        | Op::Transpose(..) => false,
    }
}

/// The same for its own result.
fn reads_result(op: &Op) -> bool {
    use UnaryOp::*;
    matches!(
        op,
        Op::Unary(_, Exp | Relu | Sqrt | Tanh)
            | Op::Binary(_, _, BinaryOp::Minimum | BinaryOp::Maximum)
            | Op::Reduce(_, ReduceOp::Min | ReduceOp::Max, _)
            | Op::Elu(..)
            | Op::CustomOp1(..)
            | Op::CustomOp2(..)
            | Op::CustomOp3(..)
    )
}

/// Storage that has no memory, and says so to whoever reads it. Only ROCm's can.
fn stand_in(tensor: &Tensor) -> Option<Storage> {
    match &*tensor.storage() {
        #[cfg(feature = "rocm")]
        Storage::Rocm(storage) => Some(Storage::Rocm(storage.not_kept())),
        _ => None,
    }
}

/// The op, holding no values that its gradients do not need. Those are then freed with the model's
/// own variables, or are never written at all if their ops fuse.
pub(crate) fn slimmed(mut op: Op) -> Op {
    let count = operands_mut(&mut op).len();
    let is_read = Vec::from_iter((0..count).map(|at| reads_operand(&op, at)));
    for (operand, is_read) in operands_mut(&mut op).into_iter().zip(is_read) {
        if let Some((id, name)) = operand.spoiling_write() {
            *operand = operand.relabelled(id, None, dead_end(name), false);
            continue;
        }
        if is_read || operand.is_variable() || operand.op().as_ref().is_some_and(reads_result) {
            continue;
        }
        if let Some(storage) = stand_in(operand) {
            *operand = operand.relabelled(
                operand.id(),
                Some(storage),
                operand.backprop_op().clone(),
                false,
            );
        }
    }
    op
}
