//! Quantized rows as floats.

use super::launcher::{address_of, Launcher, View};
use crate::error::Result;
use crate::ir::{DType, Indexing, QuantType};
use candle_kernels::hip::args::{Address, DequantizeArgs, FastDivmod64, Planes};
use candle_kernels::hip::table;
use std::ops::Range;

const WEIGHTS_PER_THREAD: usize = 8;

/// Puts the largest weight between 2^14 and 2^15. Small weights would otherwise be subnormal in
/// f16, where they lose their digits and some matrix cores take them for zero.
pub fn weight_gain(bound: f32) -> f32 {
    const MAX_EXPONENT: f32 = 100.;
    // Nobody gave a bound, or the weights are all zero.
    if bound == 0. {
        return 1.;
    }
    let exponent = 14. - bound.log2().floor();
    exponent.clamp(-MAX_EXPONENT, MAX_EXPONENT).exp2()
}

/// Where each plane starts in the weights' buffer. Floats have only the first.
pub fn plane_offsets(quant: Option<QuantType>, weights: &View) -> [u64; 4] {
    let mut starts = (quant.into_iter()).flat_map(|quant| quant.plane_starts(weights.buffer.bytes));
    std::array::from_fn(|_| starts.next().unwrap_or(0) as u64)
}

/// The same places, `units` units of 16 bytes further along the first plane. Those are whole blocks.
pub fn after_units(quant: Option<QuantType>, mut offsets: [u64; 4], units: usize) -> [u64; 4] {
    const UNIT: Range<usize> = 0..16;
    let fields = quant.map_or(&[UNIT][..], QuantType::fields);
    let blocks = units * UNIT.len() / fields[0].len();
    for (offset, field) in offsets.iter_mut().zip(fields) {
        *offset += (blocks * field.len()) as u64;
    }
    offsets
}

#[inline]
pub fn planes_at(weights: &View, offsets: [u64; 4]) -> Planes {
    let first = weights.address().0;
    Planes {
        starts: offsets.map(|offset| Address(first + offset)),
        gain: weights.buffer.gain,
    }
}

pub fn planes(quant: Option<QuantType>, weights: &View) -> Planes {
    planes_at(weights, plane_offsets(quant, weights))
}

impl Launcher<'_> {
    /// Fills `dst` with the rows that `ids` pick, or else with those from `first_row` on.
    pub(super) fn dequantize(
        &mut self,
        quant: QuantType,
        blocks: &View,
        first_row: usize,
        ids: Option<&View>,
        dst: &View,
    ) -> Result<()> {
        let ids = ids.map(|ids| self.contiguous(ids)).transpose()?;
        let (threads, row_parts) = (
            dst.count() / WEIGHTS_PER_THREAD,
            dst.dims[1] / WEIGHTS_PER_THREAD,
        );
        let args = DequantizeArgs {
            dst: dst.address(),
            planes: planes(Some(quant), blocks),
            ids: address_of(ids.as_deref()),
            first_part: (first_row * row_parts) as u64,
            count: threads as u64,
            row_parts: FastDivmod64::new(row_parts),
            check: self.id_check(Indexing::Embedding, ids.as_deref(), blocks.dims[0]),
            dst_type: dst.dtype as u32,
        };
        self.launch(
            &self.kernel(table::DEQUANTIZE, quant.kernel(), DType::U8)?,
            threads,
            &args,
        )
    }
}
