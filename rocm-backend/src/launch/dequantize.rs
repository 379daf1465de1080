//! Quantized rows as floats.

use super::Launcher;
use crate::view::address_of;
use crate::{DType, Format, Indexing, Result, View};
use candle_kernels::hip::args::{DequantizeArgs, FastDivmod64, Planes};
use candle_kernels::hip::table;

const WEIGHTS_A_THREAD: usize = 8;

/// Puts the largest weight between 2^14 and 2^15. Small weights would otherwise be subnormal in
/// f16, where they lose their digits and gfx90a's matrix cores take them for zero.
fn gain(bound: f32) -> f32 {
    const MAX_EXPONENT: f32 = 100.;
    // Nobody gave a bound, or the weights are all zero.
    if bound == 0. {
        return 1.;
    }
    let exponent = 14. - bound.log2().floor();
    exponent.clamp(-MAX_EXPONENT, MAX_EXPONENT).exp2()
}

pub fn planes(format: Option<Format>, weights: &View) -> Result<Planes> {
    let mut starts = [weights.address()?; 4];
    let offsets = format
        .into_iter()
        .flat_map(|format| format.plane_starts(weights.count()));
    starts
        .iter_mut()
        .zip(offsets)
        .for_each(|(start, offset)| start.0 += offset as u64);
    let gain = format.map_or(1., |_| gain(weights.buffer.weight_bound()));
    Ok(Planes { starts, gain })
}

impl Launcher<'_> {
    /// Fills `dst` with the rows that `ids` pick, or else with those from `first_row` on.
    pub(super) fn dequantize(
        &mut self,
        format: Format,
        blocks: &View,
        first_row: usize,
        ids: Option<&View>,
        dst: &View,
    ) -> Result<()> {
        let ids = ids.map(|ids| self.contiguous(ids)).transpose()?;
        let (threads, row_parts) = (
            dst.count() / WEIGHTS_A_THREAD,
            dst.dims[1] / WEIGHTS_A_THREAD,
        );
        let args = DequantizeArgs {
            dst: dst.address()?,
            planes: planes(Some(format), blocks)?,
            ids: address_of(ids.as_deref())?,
            first_part: (first_row * row_parts) as u64,
            count: threads as u64,
            row_parts: FastDivmod64::new(row_parts),
            check: self.id_check(Indexing::Embedding, DType::U32, blocks.dims[0]),
            dst_type: dst.dtype as u32,
        };
        self.launch(
            &self.kernel(table::DEQUANTIZE, format.kernel(), DType::U8)?,
            threads,
            &args,
        )
    }
}
