//! Softmax and the norms.

use super::launcher::{address_of, Launcher, View};
use super::row_order::RowOrder;
use crate::error::Result;
use crate::ir::span::{collapse, spans_of};
use crate::ir::Normalize;
use arrayvec::ArrayVec;
use candle_kernels::hip::args::{
    NormalizeArgs, BLOCK, MAX_BLOCK, NORMALIZE_ELEMENTS_PER_THREAD, NORMALIZE_VECTORS_PER_THREAD,
};
use candle_kernels::hip::table::{self, Peeled};

impl Launcher<'_> {
    pub(super) fn normalize(
        &mut self,
        (op, epsilon): (Normalize, f32),
        inputs: &[View],
        dst: &View,
        order: Option<RowOrder>,
    ) -> Result<()> {
        let (src, weights, last) = (&inputs[0], &inputs[1..], dst.rank() - 1);
        let (length, rows) = (src.dims[last], src.count() / src.dims[last]);
        let pitch = |view: &View| match collapse(spans_of([view], last))[..] {
            _ if view.strides[last] != 1 && length > 1 => None,
            [] => Some(0),
            [rows] => Some(rows.strides[0]),
            _ => None,
        };
        let needs_vectors = order.is_some_and(|order| order.width > 1);
        let suits = |view: &View| !needs_vectors || view.is_vectorized();
        let src = self.copy_unless(pitch(src).is_some() && suits(src), src)?;
        let weights = (weights.iter())
            .map(|view| self.copy_unless(view.is_contiguous() && suits(view), view));
        let weights = weights.collect::<Result<ArrayVec<_, 2>>>()?;

        let width = src.dtype.vector_size();
        let src_pitch = pitch(&src).unwrap_or(length);
        let is_vectorized = (order.is_none() || needs_vectors)
            && weights
                .iter()
                .chain([&src])
                .all(|view| view.is_vectorized());
        // Each row and its result must be out of alignment by the same amount.
        let is_peeled = !is_vectorized
            && order.is_none()
            && matches!(op, Normalize::Softmax)
            && length >= self.target.tuning.general.min_peeled_vectors * width
            && src.offset.is_multiple_of(width)
            && (rows == 1 || src_pitch % width == length % width);
        let (units, held) = match is_vectorized || is_peeled {
            true => (length / width, NORMALIZE_VECTORS_PER_THREAD),
            false => (length, NORMALIZE_ELEMENTS_PER_THREAD),
        };
        // Few rows are done soonest by many threads, and many rows by threads with full registers.
        let held = if rows * units < self.target.arch.resident_threads() {
            1
        } else {
            held as usize
        };
        // Each element before the first whole vector or after the last needs a lane.
        let min_lanes = if is_peeled { 2 * width } else { 1 };
        let lanes = units
            .div_ceil(held)
            .next_power_of_two()
            .clamp(min_lanes, MAX_BLOCK as usize);
        let lanes = order.map_or(lanes, |order| order.lanes);
        let block_size = lanes.max(BLOCK as usize);

        let weight = |index: usize| address_of(weights.get(index).map(|view| &**view));
        let args = NormalizeArgs {
            dst: dst.address(),
            src: src.address(),
            scale: weight(0),
            bias: weight(1),
            rows: rows as u64,
            src_pitch: src_pitch as u64,
            length: length as u32,
            lanes_shift: lanes.ilog2(),
            epsilon,
        };
        let kernel = match (is_vectorized, is_peeled) {
            (true, _) => self.kernel(table::NORMALIZE, op, src.dtype),
            (_, true) => self.kernel(table::NORMALIZE_PEELED, Peeled::Softmax, src.dtype),
            _ => self.kernel(table::NORMALIZE_UNALIGNED, op, src.dtype),
        }?;
        self.launch_blocks(
            &kernel,
            (rows * lanes).div_ceil(block_size),
            block_size,
            &args,
        )
    }
}
