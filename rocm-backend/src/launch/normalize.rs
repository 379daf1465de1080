//! Softmax and the norms.

use super::joint::{collapse, spans_of};
use super::Launcher;
use crate::{Normalize, Result, View};
use arrayvec::ArrayVec;
use candle_kernels::hip::args::{
    Address, NormalizeArgs, BLOCK, MAX_BLOCK, NORMALIZE_ELEMENTS, NORMALIZE_PACKETS,
};
use candle_kernels::hip::table;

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

        let packet = src.dtype.packet();
        let (family, units, held) = match weights
            .iter()
            .chain([&src])
            .all(|view| view.has_packed_rows(packet))
        {
            true => (table::NORMALIZE, length / packet, NORMALIZE_PACKETS),
            false => (table::NORMALIZE_UNALIGNED, length, NORMALIZE_ELEMENTS),
        };
        // Few rows are done soonest by many threads, and many rows by threads with full registers.
        let held = if rows * units < self.capacity() {
            1
        } else {
            held as usize
        };
        let lanes = units
            .div_ceil(held)
            .next_power_of_two()
            .min(MAX_BLOCK as usize);
        let block_size = lanes.max(BLOCK as usize);

        let weight = |index: usize| {
            weights
                .get(index)
                .map_or(Ok(Address(0)), |view| view.address())
        };
        let args = NormalizeArgs {
            dst: dst.address()?,
            src: src.address()?,
            scale: weight(0)?,
            bias: weight(1)?,
            rows: rows as u64,
            src_pitch: pitch(&src).unwrap_or(length) as u64,
            length: length as u32,
            lanes_shift: lanes.ilog2(),
            epsilon,
        };
        let kernel = self.kernel(family, op, src.dtype)?;
        self.launch_blocks(
            &kernel,
            (rows * lanes).div_ceil(block_size),
            block_size,
            &args,
        )
    }
}
