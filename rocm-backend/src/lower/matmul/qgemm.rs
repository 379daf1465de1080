//! Our tiled GEMM for quantized weights and for experts, with split-k.

use super::problem::MatmulProblem;
use super::routed::Routed;
use super::tiling::{Tiling, Work};
use crate::arch::MatmulAlgo;
use crate::error::Result;
use crate::ir::{DType, QuantType, Reduction, Size};
use crate::lower::launcher::{Launcher, View};
use candle_kernels::hip::args::{
    FastDivmod64, GroupedMatmulArgs, QuantizeArgs, SlicedRows, BLOCK, SLICE_VECTORS,
};
use candle_kernels::hip::table::{self, Experts, Quantize};

const QUANTIZED_SHAPES: [[usize; 2]; 4] = [[32, 128], [64, 128], [128, 128], [128, 256]];
const INT8_SHAPES: [[usize; 2]; 2] = [[32, 128], [64, 128]];
const FLOAT_SHAPES: [[usize; 2]; 2] = [[32, 128], [128, 128]];

pub fn supports<N: Size>(problem: &MatmulProblem<N>) -> bool {
    !problem.has_plain_floats() && problem.summed == 1
}

/// The widest tile has the registers for only half a cache line of 5- and 6-bit weights.
fn reads_half_lines(quant: QuantType) -> bool {
    use QuantType::*;
    matches!(quant, Q5_0 | Q5_1 | Q5K | Q6K)
}

impl Launcher<'_> {
    /// For `QGemm` and `QGemmInt8`.
    pub(super) fn qgemm(&mut self, algo: MatmulAlgo, routed: Routed) -> Result<()> {
        let (&MatmulProblem { m, n, k, dtype, .. }, mut args) = (routed.problem, routed.args);
        let (dst, experts) = (routed.dst, routed.problem.experts);
        let is_aligned = k.is_multiple_of(dtype.vector_size());
        let (quant, is_int8) = (routed.problem.quant, algo == MatmulAlgo::QGemmInt8);
        let work = Work {
            sizes: [m, n, k],
            batch: 1,
            experts,
            is_quantized: quant.is_some(),
            dtype: quant.map_or(dtype, |_| DType::F16),
            may_split: true,
        };
        let shapes = match quant {
            Some(_) if is_int8 => &INT8_SHAPES[..],
            Some(quant) if reads_half_lines(quant) && self.target.shuns_half_lines() => {
                &QUANTIZED_SHAPES[..3]
            }
            Some(_) => &QUANTIZED_SHAPES[..],
            None => &FLOAT_SHAPES[..1 + usize::from(is_aligned)],
        };
        let Tiling {
            shape,
            row_tiles,
            column_tiles,
            splits,
            k_per_split,
        } = work.tiling(shapes, self.target);
        let kernel = match quant {
            Some(quant) => {
                let family = match (is_int8, shape) {
                    (true, 0) => table::QGEMM_INT8_32X128,
                    (true, _) => table::QGEMM_INT8_64X128,
                    (_, 0) => table::QGEMM_32X128,
                    (_, 1) => table::QGEMM_64X128,
                    (_, 2) => table::QGEMM_128X128,
                    _ => table::QGEMM_128X256,
                };
                if is_int8 {
                    // Its rows are not scaled down, so larger weights could make the sums overflow.
                    args.planes.gain = args.planes.gain.min(1.);
                }
                let form = match is_int8 {
                    true => Quantize::Q8Sliced,
                    false => Quantize::F16Sliced,
                };
                self.slice_activations((form, quant), routed.src, experts.is_some(), &mut args)?;
                self.kernel(family, quant.kernel(), DType::U8)?
            }
            None => {
                let form = match (is_aligned, shape) {
                    (false, _) => Experts::Unaligned,
                    (true, 0) => Experts::Short,
                    (true, _) => Experts::Tall,
                };
                self.kernel(table::EXPERTS, form, dtype)?
            }
        };
        if let Some(ids) = routed.expert_ids {
            self.sort_slots(ids, &mut args)?;
        }

        let partial = self.scratch_if(splits > 1, DType::F32, &[splits, m, n])?;
        let sums = partial.as_ref().unwrap_or(dst);
        self.clear_unrouted_rows(&args, sums)?;
        let args = GroupedMatmulArgs {
            dst: sums.address(),
            dst_type: sums.dtype as u32,
            k_per_split: k_per_split as u32,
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

    /// Points `args` at the rows in that `form`. Those that a tile takes together lie together in
    /// each slice, unless experts `gather` them.
    fn slice_activations(
        &mut self,
        (form, quant): (Quantize, QuantType),
        src: &View,
        gathers: bool,
        args: &mut GroupedMatmulArgs,
    ) -> Result<()> {
        let (k, vectors) = (args.k as usize, SLICE_VECTORS as usize);
        let (rows, slice) = (src.count() / k, vectors * DType::F16.vector_size());
        let slices = k.div_ceil(slice).next_multiple_of(2);
        let [slice_stride, row_stride] = if gathers { [1, slices] } else { [rows, 1] };
        args.sliced = SlicedRows {
            slice_stride: (slice_stride * vectors) as u64,
            row_stride: (row_stride * vectors) as u64,
            slices: slices as u32,
            crossed: quant.has_whole_slices().into(),
        };
        args.src = self.scratch(DType::F16, &[rows, slices, slice])?.address();
        if form == Quantize::F16Sliced {
            args.scales = self.scratch(DType::F32, &[rows])?.address();
        }
        let conversion = QuantizeArgs {
            dst: args.src,
            scales: args.scales,
            src: src.address(),
            rows: rows as u64,
            length: args.k,
            sliced: args.sliced,
        };
        self.quantize(form, src.dtype, &conversion)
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
