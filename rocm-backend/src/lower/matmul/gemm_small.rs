//! GEMM of linear layers in small tiles, where large ones would leave the GPU idle.

use super::problem::MatmulProblem;
use crate::arch::Arch;
use crate::ir::Size;
use candle_kernels::hip::args::GEMM_SMALL_TILE;

pub const SIDE: usize = GEMM_SMALL_TILE as usize;

/// It has no norm before it, so it leaves a single row to `GemvFused`.
pub fn supports<N: Size>(problem: &MatmulProblem<N>, arch: &Arch) -> bool {
    problem.experts.is_none()
        && problem.pitch.is_some()
        && problem.m > 1
        && problem.suits_matrix_cores(arch)
}

pub fn tiles<N: Size>(problem: &MatmulProblem<N>) -> N {
    problem.m.div_ceil(SIDE) * problem.n.div_ceil(SIDE)
}
