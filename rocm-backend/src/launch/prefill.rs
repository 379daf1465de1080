//! Products of many rows with stored weights: our tiled kernels, or slabs through rocBLAS.

use super::linear::Linear;
use super::Launcher;
use crate::{DType, Format, Reduction, Result, View};
use candle_kernels::hip::args::{
    FastDivmod64, GroupedMatmulArgs, BLOCK, GEMM_SHORT_TILE, GEMM_TILE,
};
use candle_kernels::hip::table::{self, Experts, Quantize};

/// Splits of the depth are multiples of this: of every format's block, and long enough to pay.
const SPLIT_UNIT: usize = 256;

/// From how many rows on it pays to write the weights out as bf16 for the library's product.
/// That takes matrix cores that are much faster than the tiled kernel can feed, and memory fast
/// enough for the extra pass. The AMD entries follow from those ratios, and are not measured.
fn least_rows_for_slabs(target: &str) -> Option<usize> {
    match target {
        "gfx90a" | "gfx942" | "gfx950" => Some(192),
        _ if target.starts_with("gfx") => None,
        _ => Some(192),
    }
}

impl Launcher<'_> {
    pub(super) fn prefers_slabs(&mut self, rows: usize) -> bool {
        let least = least_rows_for_slabs(&self.gpu.info.target);
        least.is_some_and(|least| rows >= least) && self.has_blas()
    }

    pub(super) fn in_slabs(
        &mut self,
        format: Format,
        src: &View,
        blocks: &View,
        dst: &View,
    ) -> Result<()> {
        let (columns, depth) = (dst.dims[1], src.dims[1]);
        let mut halves = src.clone();
        if src.dtype != DType::BF16 {
            halves = self.scratch(DType::BF16, &src.dims);
            self.cast(src, &halves)?;
        }
        let most = (self.limits.scratch_bytes / DType::BF16.size() / depth).max(1);
        for (first, count) in super::parts(columns, most, 8) {
            let slab = self.scratch(DType::BF16, &[count, depth]);
            self.dequantize(format, blocks, first, None, &slab)?;
            self.float_linear(&halves, &slab, &dst.clone().narrowed(1, first, count))?;
        }
        Ok(())
    }

    pub(super) fn tiled_linear(
        &mut self,
        Linear {
            format,
            src,
            dst,
            experts,
            mut args,
        }: Linear,
    ) -> Result<()> {
        let (slots, columns, depth) = (dst.dims[0], dst.dims[1], src.dims[1]);
        let expert_count = args.routing.expert_check.limit as usize;
        let aligned = depth.is_multiple_of(src.dtype.vector_size());
        let tall = aligned && slots > 2 * GEMM_SHORT_TILE as usize * expert_count;
        let (kernel, _activations) = match format {
            Some(format) => {
                let family = if tall {
                    table::QGEMM_TALL
                } else {
                    table::QGEMM_SHORT
                };
                let activations = self.convert_for(&mut args, Quantize::F16, src)?;
                (
                    self.kernel(family, format.kernel(), DType::U8)?,
                    Some(activations),
                )
            }
            None => {
                let form = match (aligned, tall) {
                    (false, _) => Experts::Unaligned,
                    (true, false) => Experts::Short,
                    (true, true) => Experts::Tall,
                };
                (self.kernel(table::EXPERTS, form, src.dtype)?, None)
            }
        };
        let _sorted = experts
            .map(|experts| self.sort_slots(experts, &mut args))
            .transpose()?;

        let rows = if tall { GEMM_TILE } else { GEMM_SHORT_TILE } as usize;
        let row_tiles = if experts.is_some() {
            slots / rows + expert_count
        } else {
            slots.div_ceil(rows)
        };
        let column_tiles = columns.div_ceil(GEMM_TILE as usize);
        // With too few tiles to fill the GPU, blocks share the depth and their sums are added up.
        let blocks_wanted = self.gpu.info.compute_units * if tall { 2 } else { 4 };
        let splits = (blocks_wanted / (row_tiles * column_tiles)).max(1);
        let split_depth = depth.div_ceil(splits).next_multiple_of(SPLIT_UNIT);
        let splits = depth.div_ceil(split_depth);
        let partial = (splits > 1).then(|| self.scratch(DType::F32, &[splits, slots, columns]));
        if let Some(partial) = partial.as_ref().filter(|_| args.routing.tokens.0 != 0) {
            self.fill(0, partial)?;
        }
        let sums = partial.as_ref().unwrap_or(dst);
        let args = GroupedMatmulArgs {
            dst: sums.address()?,
            dst_type: sums.dtype as u32,
            k_per_split: split_depth as u32,
            row_tiles: FastDivmod64::new(row_tiles),
            column_tiles: FastDivmod64::new(column_tiles),
            ..args
        };
        self.launch(
            &kernel,
            splits * row_tiles * column_tiles * BLOCK as usize,
            &args,
        )?;
        partial.map_or(Ok(()), |partial| {
            self.reduce(Reduction::Sum, &partial, &dst.clone().repeated(0, 1))
        })
    }

    /// Points `args` at the slots in order of expert and at where each expert's start.
    fn sort_slots(&mut self, experts: &View, args: &mut GroupedMatmulArgs) -> Result<[View; 2]> {
        let bounds = args.routing.expert_check.limit as usize + 1;
        let [order, starts] =
            [experts.count(), bounds].map(|count| self.scratch(DType::U32, &[count]));
        self.arg_sort(false, &experts.reshaped(&order.dims), &order)?;
        (args.routing.order, args.routing.starts) = (order.address()?, starts.address()?);
        self.launch(
            &self.kernel(table::EXPERTS, Experts::Starts, DType::U8)?,
            bounds,
            args,
        )?;
        Ok([order, starts])
    }
}
