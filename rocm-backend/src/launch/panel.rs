//! Products of several rows with stored weights, where large tiles would leave the GPU idle.

use super::epilogue::assign_jobs;
use super::few_rows::MOST_ROWS;
use super::stored_product::Gain;
use super::{Launcher, ProductOutput, StoredProduct};
use crate::view::address_of;
use crate::{arch, DType, GpuInfo, Result};
use candle_kernels::hip::args::{FastDivmod, GemmSmallArgs, BLOCK, GEMM_SMALL_TILE};
use candle_kernels::hip::table::{self, GemmSmall, Quantize};

const SIDE: usize = GEMM_SMALL_TILE as usize;
/// How much depth a compute unit goes through in about the time that a rocBLAS call and an
/// epilogue's launch take to start.
const MOST_BYTES_DEEP: usize = 8 << 10;
/// Starting and finishing a tile takes about as long as this much depth.
const TILE_OVERHEAD_BYTES: usize = 1 << 10;
/// With fewer rows, plain arithmetic keeps up with memory.
const LEAST_ROWS_ALONE: usize = 5;
/// Each tile of rows decodes the weights again, so more rows take the tall tiles.
const MOST_QUANTIZED_ROWS: usize = 2 * SIDE;

fn has_matrix_cores(target: &str) -> bool {
    let families = ["gfx90a", "gfx94", "gfx95", "gfx11", "gfx120", "sm_"];
    families.iter().any(|family| target.starts_with(family))
}

/// gfx90a's matrix cores flush subnormal halves, which the kernels for a few rows or columns keep.
fn loses_subnormals(product: &StoredProduct, gpu: &GpuInfo) -> bool {
    product.rows.min(product.columns) <= MOST_ROWS
        && product.input.dtype != DType::F32
        && arch::flushes_subnormal_halves(&gpu.target)
}

fn tiles(product: &StoredProduct) -> usize {
    product.rows.div_ceil(SIDE) * product.columns.div_ceil(SIDE)
}

fn fills(product: &StoredProduct, gpu: &GpuInfo) -> bool {
    2 * tiles(product) >= gpu.compute_units
}

fn is_brief(product: &StoredProduct, gpu: &GpuInfo, staged: DType) -> bool {
    let turns = tiles(product).div_ceil(gpu.compute_units);
    turns * (product.depth * staged.size() + TILE_OVERHEAD_BYTES) <= MOST_BYTES_DEEP
}

/// When these kernels are the fastest, if ever.
pub(super) fn gain(product: &StoredProduct, gpu: &GpuInfo) -> Option<Gain> {
    if product.format.is_some() {
        let suits = (MOST_ROWS + 1..=MOST_QUANTIZED_ROWS).contains(&product.rows)
            && (fills(product, gpu) || is_brief(product, gpu, DType::F16));
        return suits.then_some(Gain::Alone);
    }
    if loses_subnormals(product, gpu) {
        return None;
    }
    let dtype = product.input.dtype;
    // A block that is alone on its compute unit cannot hide the wait for memory.
    let streams = (LEAST_ROWS_ALONE..=MOST_ROWS).contains(&product.rows)
        && dtype != DType::F32
        && tiles(product) > gpu.compute_units
        && has_matrix_cores(&gpu.target);
    match streams {
        true => Some(Gain::Alone),
        false => is_brief(product, gpu, dtype).then_some(Gain::Fused),
    }
}

impl Launcher<'_> {
    pub(super) fn multiply_panel(&mut self, outputs: &[ProductOutput]) -> Result<()> {
        let StoredProduct {
            input,
            rows,
            depth,
            format,
            ..
        } = outputs[0].products[0];
        let (kernel, halves) = match format {
            Some(format) => (
                self.kernel(table::QGEMM_SMALL, format.kernel(), DType::U8)?,
                Some(self.convert_activations(Quantize::F16, input)?),
            ),
            None if rows <= SIDE / 2 => (
                self.kernel(table::GEMM_SMALL, GemmSmall::Short, input.dtype)?,
                None,
            ),
            None => (
                self.kernel(table::GEMM_SMALL, GemmSmall::Tall, input.dtype)?,
                None,
            ),
        };
        let row_tiles = rows.div_ceil(SIDE);
        let mut args = GemmSmallArgs {
            src: halves.as_ref().map_or(input, |[rows, _]| rows).address()?,
            scales: address_of(halves.as_ref().map(|[_, scales]| scales))?,
            dtype: input.dtype as u32,
            m: rows as u32,
            k: depth as u32,
            row_tiles: FastDivmod::new(row_tiles as u32),
            ..GemmSmallArgs::default()
        };
        let blocks = assign_jobs(&mut args.groups, outputs, |output| {
            row_tiles * output.lines().div_ceil(SIDE)
        })?;
        self.launch_blocks(&kernel, blocks, BLOCK as usize, &args)
    }
}
