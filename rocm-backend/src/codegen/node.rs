//! What a generated kernel needs to know of each kind of op.

use crate::arch::Target;
use crate::ir::alias::may_overlap;
use crate::ir::{product, DType, Indexing, Kind, Op, Reduction, Rope, Size, Storage, View};
use crate::lower::suits_pointwise;

/// A sort counts, for each element, those that come before it.
const MAX_SORTED: usize = 512;

/// Whether a generated kernel can do the op, at about the speed of its own.
pub fn can_generate<B: Storage>(op: &Op<B>, target: &Target) -> bool {
    let is_known = match op.kind {
        Kind::Copy | Kind::Fill(_) | Kind::Cast | Kind::Unary(..) | Kind::Binary(_) => true,
        Kind::Compare(_) | Kind::Pointwise(_) | Kind::Select | Kind::Rope(_) => true,
        Kind::Reduce(_) | Kind::Normalize(..) | Kind::NormalizeBackward(..) => {
            row_length(op).is_some_and(|length| length > 1)
        }
        Kind::ArgSort { .. } => {
            row_length(op).is_some_and(|length| length > 1 && length <= MAX_SORTED)
        }
        Kind::Index {
            op: Indexing::Gather | Indexing::IndexSelect,
            dim,
        } => {
            let (src, ids) = (&op.inputs[0], &op.inputs[1]);
            dim + 1 == src.rank() && ids.dtype == DType::U32 && src.dims[..dim] == ids.dims[..dim]
        }
        _ => false,
    };
    is_known
        && (op.views()).all(|view| view.count() > 0 && suits_pointwise(view, target))
        && !op.inputs.iter().any(|input| may_overlap(input, &op.output))
}

/// The view whose elements the lanes share out.
pub fn domain<B: Storage>(op: &Op<B>) -> &View<B> {
    match op.kind {
        Kind::Reduce(_) => &op.inputs[0],
        _ => &op.output,
    }
}

/// For an op that works on whole rows, their length in its domain.
pub fn row_length<B: Storage>(op: &Op<B>) -> Option<B::Size> {
    match op.kind {
        Kind::Reduce(_) => {
            let (from, to) = (&op.inputs[0].dims, &op.output.dims);
            let kept = from.iter().zip(to).take_while(|(a, b)| a == b).count();
            (product(&to[kept..]) == 1).then(|| product(&from[kept..]))
        }
        Kind::Normalize(..)
        | Kind::NormalizeBackward(..)
        | Kind::ArgSort { .. }
        | Kind::Index { .. } => op.output.dims.last().copied(),
        _ => None,
    }
}

/// Whether a team can take this many consecutive elements of its domain as a row.
pub fn suits_row<B: Storage>(op: &Op<B>, columns: B::Size) -> bool {
    match op.kind {
        Kind::Rope(_) => columns.is_multiple_of(op.output.dims[3]),
        _ => row_length(op).is_none_or(|length| length == columns),
    }
}

/// Whether a lane can hold `width` neighbouring elements of the op's rows.
pub fn suits_width<B: Storage>(op: &Op<B>, columns: B::Size, width: usize) -> bool {
    match op.kind {
        Kind::Rope(Rope::NeoX) => op.output.dims[3].is_multiple_of(2 * width),
        // The more lanes, the fewer elements each must count for.
        Kind::ArgSort { .. } => false,
        // The op's own kernel must add up in the same order.
        Kind::Normalize(..) | Kind::NormalizeBackward(..) | Kind::Reduce(Reduction::Sum) => {
            width == op.output.dtype.vector_size() && columns.is_multiple_of(width)
        }
        _ => columns == 1 || columns.is_multiple_of(width),
    }
}

/// The input, with a norm's weights repeated for each row.
pub fn operand<B: Storage>(op: &Op<B>, input: usize) -> View<B> {
    let view = op.inputs[input].clone();
    match (op.kind, input) {
        (Kind::Normalize(..), 1..) | (Kind::NormalizeBackward(..), 2) => {
            let rows = op.output.count() / view.count();
            view.repeated(0, rows)
        }
        _ => view,
    }
}

/// Whether a lane needs other elements of the input than those at its own positions.
pub fn reads_anywhere<B: Storage>(op: &Op<B>, input: usize) -> bool {
    match op.kind {
        Kind::Rope(_) | Kind::ArgSort { .. } => true,
        Kind::Index { .. } => input == 0,
        _ => false,
    }
}

pub fn is_elementwise<B: Storage>(op: &Op<B>) -> bool {
    !matches!(
        op.kind,
        Kind::Rope(_)
            | Kind::Reduce(_)
            | Kind::Normalize(..)
            | Kind::NormalizeBackward(..)
            | Kind::ArgSort { .. }
            | Kind::Index { .. }
    )
}
