//! Softmax and the norms.

use super::joint::{collapse, spans_of};
use super::Launcher;
use crate::view::address_of;
use crate::{Normalize, Result, View};
use arrayvec::ArrayVec;
use candle_kernels::hip::args::{
    NormalizeArgs, BLOCK, MAX_BLOCK, NORMALIZE_ELEMENTS_PER_THREAD, NORMALIZE_VECTORS_PER_THREAD,
};
use candle_kernels::hip::table::{self, Peeled};

/// In a shorter row, too many of the elements lie outside its whole packets.
const LEAST_RAGGED_PACKETS: usize = 16;

impl Launcher<'_> {
    pub(super) fn normalize(
        &mut self,
        op: Normalize,
        epsilon: f32,
        src: &View,
        weights: &[View],
        dst: &View,
    ) -> Result<()> {
        let last = src.rank() - 1;
        let (length, rows) = (src.dims[last], src.count() / src.dims[last]);
        let pitch = |view: &View| match collapse(spans_of([view], last))[..] {
            _ if view.strides[last] != 1 && length > 1 => None,
            [] => Some(0),
            [rows] => Some(rows.strides[0]),
            _ => None,
        };
        let src = self.copy_unless(pitch(src).is_some(), src)?;
        let weights = weights.iter().map(|view| self.contiguous(view));
        let weights = weights.collect::<Result<ArrayVec<_, 2>>>()?;

        let packet = src.dtype.vector_size();
        let src_pitch = pitch(&src).unwrap_or(length);
        let is_packed = weights.iter().chain([&src]).all(|view| view.is_packed());
        // Each row and its result must be out of alignment by the same amount.
        let is_ragged = !is_packed
            && matches!(op, Normalize::Softmax)
            && length >= LEAST_RAGGED_PACKETS * packet
            && src.offset.is_multiple_of(packet)
            && (rows == 1 || src_pitch % packet == length % packet);
        let (units, held) = match is_packed || is_ragged {
            true => (length / packet, NORMALIZE_VECTORS_PER_THREAD),
            false => (length, NORMALIZE_ELEMENTS_PER_THREAD),
        };
        // Few rows are done soonest by many threads, and many rows by threads with full registers.
        let held = if rows * units < self.capacity() {
            1
        } else {
            held as usize
        };
        // Each element before the first whole packet or after the last needs a lane.
        let least_lanes = if is_ragged { 2 * packet } else { 1 };
        let lanes = units
            .div_ceil(held)
            .next_power_of_two()
            .clamp(least_lanes, MAX_BLOCK as usize);
        let block_size = lanes.max(BLOCK as usize);

        let weight = |index: usize| address_of(weights.get(index).map(|view| &**view));
        let args = NormalizeArgs {
            dst: dst.address()?,
            src: src.address()?,
            scale: weight(0)?,
            bias: weight(1)?,
            rows: rows as u64,
            src_pitch: src_pitch as u64,
            length: length as u32,
            lanes_shift: lanes.ilog2(),
            epsilon,
        };
        let kernel = match (is_packed, is_ragged) {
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
