//! Products of one row with stored weights, with the norm before them and the ops after.

use super::epilogue::assign_jobs;
use super::stored_product::Gain;
use super::{Input, Launcher, ProductOutput, StoredProduct};
use crate::view::address_of;
use crate::{DType, Result};
use candle_kernels::hip::args::{GemvFusedArgs, BLOCK};
use candle_kernels::hip::table::{self, GemvFused};

const THREADS: usize = BLOCK as usize;
/// The row is staged in runs of this many.
const RUN: usize = 16;
/// With the sums, a block stays under 48 KiB.
const MOST_STAGED_BYTES: usize = 45 << 10;
const UNIT_BYTES: usize = 16;
const BLOCKS_A_COMPUTE_UNIT: usize = 2;
const LEAST_BUSY_THREADS: usize = 64;

/// The threads that share a row of weights. They set the order of the sums, so they depend on
/// nothing but its length. Fewer than 8 would read parts of cache lines.
pub fn lanes_for_units(units: usize) -> usize {
    1 << (units / 2).clamp(8, 32).ilog2()
}

fn staged_bytes(product: &StoredProduct) -> usize {
    match product.format {
        Some(_) => product.depth / RUN * (RUN + 2 * size_of::<f32>()),
        None => product.depth * product.input.dtype.size(),
    }
}

pub(super) fn gain(product: &StoredProduct) -> Option<Gain> {
    let suits = product.depth.is_multiple_of(RUN) && staged_bytes(product) <= MOST_STAGED_BYTES;
    suits.then(|| product.format.map_or(Gain::Fused, |_| Gain::Alone))
}

/// Each takes two lines of weights.
fn groups_of(output: &ProductOutput) -> usize {
    output.lines().div_ceil(2)
}

impl Launcher<'_> {
    pub(super) fn multiply_row(
        &mut self,
        Input(row, norm): Input,
        outputs: &[ProductOutput],
    ) -> Result<()> {
        let product = &outputs[0].products[0];
        let (kernel, unit) = match product.format {
            Some(format) => (
                self.kernel(table::QGEMV_FUSED, format.kernel(), DType::U8)?,
                format.unit_weights(),
            ),
            None => (
                self.kernel(table::GEMV_FUSED, GemvFused::Weights, row.dtype)?,
                UNIT_BYTES / row.dtype.size(),
            ),
        };
        // Every block stages the row, so there are no more of them than it takes to fill the GPU.
        let groups: usize = outputs.iter().map(groups_of).sum();

        let resident = self.gpu.info.compute_units * BLOCKS_A_COMPUTE_UNIT;
        // A thread finishes each column, and each output may end in a block that is not full.
        let wanted = (groups.div_ceil(THREADS / 2) + outputs.len()).next_multiple_of(resident);
        let lanes = lanes_for_units(row.count() / unit);
        let block_groups = groups
            .div_ceil(wanted + 1 - outputs.len())
            .max(LEAST_BUSY_THREADS / lanes);

        let mut args = GemvFusedArgs {
            src: row.address()?,
            gain: address_of(norm.map(|(gain, _)| gain))?,
            epsilon: norm.map_or(0.0, |(_, epsilon)| epsilon),
            dtype: row.dtype as u32,
            k: row.count() as u32,
            lanes_shift: lanes.ilog2(),
            row_pairs_per_block: block_groups as u32,
            ..GemvFusedArgs::default()
        };
        let blocks = assign_jobs(&mut args.groups, outputs, |output| {
            groups_of(output).div_ceil(block_groups)
        })?;
        self.launch_sharing(&kernel, blocks, THREADS, staged_bytes(product), &args)
    }
}
