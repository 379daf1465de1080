//! Our tiled GEMM, for operands with two batch dimensions and any strides.

use super::batch::{matmul_args, Operands};
use super::problem::MatmulProblem;
use crate::arch::Arch;
use crate::error::Result;
use crate::ir::Size;
use crate::lower::launcher::{Launcher, View};
use candle_kernels::hip::args::{BLOCK, GEMM_TILE};
use candle_kernels::hip::table::{self, Gemm};

/// What a thread loads of an operand that is not contiguous along k.
const TRANSPOSED_BYTES: usize = 8;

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
        let [row_tiles, column_tiles] =
            [2, 3].map(|dim| dst.dims[dim].div_ceil(GEMM_TILE as usize));
        let blocks = dst.dims[0] * dst.dims[1] * row_tiles * column_tiles;
        let args = matmul_args([&dst, &lhs, &rhs], row_tiles, column_tiles);
        self.launch(
            &self.kernel(table::GEMM, form, lhs.dtype)?,
            blocks * BLOCK as usize,
            &args,
        )
    }
}
