//! Our tiled GEMM for quantized weights and for experts, with split-k.

use super::problem::MatmulProblem;
use super::routed::Routed;
use crate::error::Result;
use crate::ir::{DType, Reduction, Size};
use crate::lower::launcher::{Launcher, View};
use candle_kernels::hip::args::{
    FastDivmod64, GroupedMatmulArgs, BLOCK, GEMM_SHORT_TILE, GEMM_TILE,
};
use candle_kernels::hip::table::{self, Experts, Quantize};

/// Splits of k are multiples of this, which every type's block divides.
const SPLIT_UNIT: usize = 256;

pub fn supports<N: Size>(problem: &MatmulProblem<N>) -> bool {
    !problem.has_plain_floats() && problem.summed == 1
}

impl Launcher<'_> {
    pub(super) fn qgemm(&mut self, routed: Routed) -> Result<()> {
        let (&MatmulProblem { m, n, k, dtype, .. }, mut args) = (routed.problem, routed.args);
        let (dst, experts) = (routed.dst, routed.problem.experts);
        let is_aligned = k.is_multiple_of(dtype.vector_size());
        let is_tall = is_aligned && m > 2 * GEMM_SHORT_TILE as usize * experts.unwrap_or(1);
        let kernel = match routed.problem.quant {
            Some(quant) => {
                let family = match is_tall {
                    true => table::QGEMM_TALL,
                    false => table::QGEMM_SHORT,
                };
                (args.src, args.scales) = self.convert_activations(Quantize::F16, routed.src, k)?;
                self.kernel(family, quant.kernel(), DType::U8)?
            }
            None => {
                let form = match (is_aligned, is_tall) {
                    (false, _) => Experts::Unaligned,
                    (true, false) => Experts::Short,
                    (true, true) => Experts::Tall,
                };
                self.kernel(table::EXPERTS, form, dtype)?
            }
        };
        if let Some(ids) = routed.expert_ids {
            self.sort_slots(ids, &mut args)?;
        }

        let rows = if is_tall { GEMM_TILE } else { GEMM_SHORT_TILE } as usize;
        let row_tiles = experts.map_or(m.div_ceil(rows), |experts| m / rows + experts);
        let column_tiles = n.div_ceil(GEMM_TILE as usize);
        // With too few tiles to fill the GPU, blocks share k and their sums are added up.
        let tuning = &self.target.tuning.matmul;
        let blocks_wanted = self.target.arch.compute_units
            * match is_tall {
                true => tuning.tall_qgemm_blocks_per_compute_unit,
                false => tuning.short_qgemm_blocks_per_compute_unit,
            };
        let splits = (blocks_wanted / (row_tiles * column_tiles)).max(1);
        let split_depth = k.div_ceil(splits).next_multiple_of(SPLIT_UNIT);
        let splits = k.div_ceil(split_depth);
        let partial = self.scratch_if(splits > 1, DType::F32, &[splits, m, n])?;
        let sums = partial.as_ref().unwrap_or(dst);
        self.clear_unrouted_rows(&args, sums)?;
        let args = GroupedMatmulArgs {
            dst: sums.address(),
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
    fn sort_slots(&mut self, ids: &View, args: &mut GroupedMatmulArgs) -> Result<()> {
        let bounds = args.routing.expert_check.limit as usize + 1;
        let order = self.scratch(DType::U32, &[ids.count()])?;
        self.arg_sort(false, &ids.reshaped(&order.dims), &order)?;
        args.routing.order = order.address();
        args.routing.starts = self.scratch(DType::U32, &[bounds])?.address();
        let kernel = self.kernel(table::EXPERTS, Experts::Starts, DType::U8)?;
        self.launch(&kernel, bounds, args)
    }
}
