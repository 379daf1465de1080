//! Our tiled GEMM, for operands with two batch dimensions and any strides.

use super::batch::{matmul_args, Operands};
use super::problem::MatmulProblem;
use super::tiling::Work;
use crate::arch::Arch;
use crate::error::Result;
use crate::ir::{Operation, Reduction, Size};
use crate::lower::launcher::{Launcher, View};
use candle_kernels::hip::args::{FastDivmod64, MatmulArgs, BLOCK};
use candle_kernels::hip::table::{self, Gemm, WideGemm};

const SHAPES: [[usize; 2]; 3] = [[64, 64], [128, 128], [128, 256]];
/// What a thread loads of an operand that is not contiguous along k.
pub const TRANSPOSED_BYTES: usize = 8;

pub fn supports<N: Size>(problem: &MatmulProblem<N>, arch: &Arch) -> bool {
    problem.has_plain_floats() && problem.suits_matrix_cores(arch)
}

/// For lines whose last dimension is k. `None` if they cannot be loaded in vectors.
fn is_strided_along_k(lines: &View) -> Option<bool> {
    if lines.is_vectorized() {
        return Some(false);
    }
    let across = lines.clone().transposed(2, 3);
    across
        .has_vector_rows(TRANSPOSED_BYTES / lines.dtype.size())
        .then_some(true)
}

impl Launcher<'_> {
    pub(super) fn gemm(&mut self, [dst, lhs, rhs]: Operands) -> Result<()> {
        let form = match (
            is_strided_along_k(&lhs),
            is_strided_along_k(&rhs.clone().transposed(2, 3)),
        ) {
            (Some(false), Some(false)) => Gemm::NT,
            (Some(true), Some(false)) => Gemm::TT,
            (Some(false), Some(true)) => Gemm::NN,
            (Some(true), Some(true)) => Gemm::TN,
            _ => Gemm::Strided,
        };
        let wide_form = (WideGemm::ALL.get(form.index())).filter(|form| form.takes(lhs.dtype));
        let work = Work {
            sizes: [dst.dims[2], dst.dims[3], lhs.dims[3]],
            batch: dst.dims[0] * dst.dims[1],
            experts: None,
            is_quantized: false,
            dtype: lhs.dtype,
            may_split: dst.is_contiguous(),
        };
        let shapes = &SHAPES[..2 + usize::from(wide_form.is_some())];
        let tiling = work.tiling(shapes, self.target);
        let kernel = match (tiling.shape, wide_form) {
            (0, _) => self.kernel(table::GEMM_64X64, form, lhs.dtype),
            (2, Some(&form)) => self.kernel(table::GEMM_128X256, form, lhs.dtype),
            _ => self.kernel(table::GEMM_128X128, form, lhs.dtype),
        }?;
        let dims = [&[tiling.splits], &dst.dims[..]].concat();
        let partial = self.scratch_if(tiling.splits > 1, lhs.dtype.accumulator(), &dims)?;
        let sums = (partial.as_ref()).map_or(dst.clone(), |all| all.reshaped(&dst.dims));
        let blocks = work.batch * tiling.row_tiles * tiling.column_tiles;
        let args = MatmulArgs {
            split_stride: dst.count() as u64,
            blocks_per_split: FastDivmod64::new(blocks),
            k_per_split: tiling.k_per_split as u32,
            ..matmul_args([&sums, &lhs, &rhs], tiling.row_tiles, tiling.column_tiles)
        };
        self.launch_blocks(&kernel, tiling.splits * blocks, BLOCK as usize, &args)?;
        partial.map_or(Ok(()), |partial| {
            self.reduce(Reduction::Sum, &partial, &dst.repeated(0, 1))
        })
    }
}
