//! Reductions and norms that add up a row as a generated kernel would, so that it does not matter
//! to the result whether that kernel was ready.

use super::launcher::{Launcher, Op};
use crate::arch::Arch;
use crate::error::{Error, Result};
use crate::ir::{Kind, Size};
use candle_kernels::hip::args::BLOCK;

/// The lanes take vectors of the row in turn, and then add up their sums pairwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RowOrder {
    pub lanes: usize,
    /// Of the vectors: one element, or the most that the op's type has in one.
    pub width: usize,
}

impl RowOrder {
    /// What a lane of a generated kernel may hold of one row, in vectors and in single elements.
    const MAX_HELD: [usize; 2] = [8, 32];
    /// With many rows, a lane holds this many vectors.
    const USUAL_HELD: usize = 4;

    /// `None` if the rows are too long for a block's registers.
    pub fn new<N: Size>([rows, columns]: [N; 2], width: usize, arch: &Arch) -> Option<Self> {
        let (vectors, threads) = (columns.div_ceil(width), BLOCK as usize);
        (vectors <= threads * Self::MAX_HELD[usize::from(width == 1)]).then_some(())?;
        // Few rows are done soonest by many threads, and many rows by threads with full registers.
        let is_busy = rows.saturating_mul(vectors) >= arch.resident_threads();
        let (held, mut lanes) = (if is_busy { Self::USUAL_HELD } else { 1 }, 1);
        while lanes < threads && vectors > lanes * held {
            lanes *= 2;
        }
        Some(Self { lanes, width })
    }
}

impl Launcher<'_> {
    pub(super) fn in_row_order(&mut self, order: RowOrder, op: &Op) -> Result<()> {
        let (src, dst) = (&op.inputs[0], &op.output);
        match op.kind {
            Kind::Normalize(norm, epsilon) => {
                self.normalize((norm, epsilon.to_f32()), &op.inputs, dst, Some(order))
            }
            Kind::NormalizeBackward(norm, epsilon) => {
                self.normalize_backward((norm, epsilon.to_f32()), &op.inputs, dst, Some(order))
            }
            Kind::Reduce(reduction) => {
                let is_aligned = src.offset.is_multiple_of(order.width);
                let src = self.copy_unless(src.is_contiguous() && is_aligned, src)?;
                let rows = src.reshaped(&[dst.count(), src.count() / dst.count(), 1]);
                self.reduce_middle(reduction, &rows, dst, Some(order))
            }
            _ => Err(Error::invalid(op.name, "it does not reduce rows")),
        }
    }
}
