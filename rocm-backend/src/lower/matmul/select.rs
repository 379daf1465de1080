//! The choice of a matmul's algorithm.

use super::problem::{MatmulProblem, MAX_GEMV_ROWS};
use super::{dequant_gemm, gemm, gemm_small, gemv, gemv_linear, qgemm, qgemv};
use crate::arch::{Arch, MatmulAlgo, Target};
use crate::ir::{DType, Op, Size, Storage};

/// Whether the algorithm gives the right answer.
pub fn supports<N: Size>(algo: MatmulAlgo, problem: &MatmulProblem<N>, arch: &Arch) -> bool {
    match algo {
        MatmulAlgo::Gemv => gemv::supports(problem),
        MatmulAlgo::GemvFused => gemv_linear::supports_one_row(problem),
        MatmulAlgo::GemvRows => gemv_linear::supports_rows(problem),
        MatmulAlgo::GemvExperts => gemv_linear::supports_experts(problem),
        MatmulAlgo::GemmSmall => gemm_small::supports(problem, arch),
        MatmulAlgo::Gemm | MatmulAlgo::Blas => gemm::supports(problem, arch),
        MatmulAlgo::QGemv => qgemv::supports(problem),
        MatmulAlgo::QGemm => qgemm::supports(problem),
        MatmulAlgo::QGemmInt8 => qgemm::supports(problem) && problem.quant.is_some(),
        MatmulAlgo::DequantGemm => dequant_gemm::supports(problem),
    }
}

/// The fastest algorithm that supports the problem.
pub fn select<N: Size>(problem: &MatmulProblem<N>, target: &Target, has_blas: bool) -> MatmulAlgo {
    use MatmulAlgo::*;
    let (tuning, m) = (&target.tuning.matmul, problem.m);
    let can = |algo| supports(algo, problem, &target.arch) && (has_blas || algo != Blas);
    if let Some(forced) = target.tuning.forced.matmul.filter(|&algo| can(algo)) {
        return forced;
    }
    let is_quantized = problem.quant.is_some();
    let blas_pays = has_blas
        && match is_quantized {
            true => (target.tuning.blas).takes(DType::BF16, problem.dtype != DType::BF16),
            false => target.tuning.blas.takes(problem.dtype, problem.widens),
        };
    let has_few_slots = |experts: N| m <= experts * tuning.max_gemv_slots_per_expert;
    let tiles = match tuning.int8_tiles && is_quantized {
        true => QGemmInt8,
        false => QGemm,
    };
    match problem.experts {
        Some(experts) if can(GemvExperts) && (problem.summed > 1 || has_few_slots(experts)) => {
            GemvExperts
        }
        Some(experts) if can(QGemv) && has_few_slots(experts) => QGemv,
        Some(_) => tiles,
        _ if can(GemvFused) && (is_quantized || problem.has_neighbours) => GemvFused,
        _ if can(GemmSmall) && small_tiles_pay(problem, target) => GemmSmall,
        _ if can(GemvRows) && (is_quantized || (problem.has_neighbours && m > 1)) => GemvRows,
        _ if blas_pays && can(DequantGemm) && m >= tuning.min_dequant_gemm_m => DequantGemm,
        _ if can(QGemv) => QGemv,
        _ if is_quantized => tiles,
        _ if can(Gemv) => Gemv,
        _ if blas_pays => Blas,
        _ => Gemm,
    }
}

fn small_tiles_pay<N: Size>(problem: &MatmulProblem<N>, Target { arch, tuning }: &Target) -> bool {
    let (tuning, m, tiles) = (&tuning.matmul, problem.m, gemm_small::tiles(problem));
    let is_brief = |staged: DType| {
        let tile_bytes = problem.k * staged.size() + tuning.small_tile_overhead_bytes;
        tiles.div_ceil(arch.compute_units) * tile_bytes <= tuning.max_small_depth_bytes
    };
    if problem.quant.is_some() {
        return m > MAX_GEMV_ROWS
            && m <= tuning.max_small_quantized_m
            && (problem.has_neighbours || tiles * 2 >= arch.compute_units || is_brief(DType::F16));
    }
    // With many compute units idle, too few reads would be in flight.
    let streams_weights = arch.has_matrix_cores
        && problem.dtype != DType::F32
        && m >= tuning.min_small_m
        && m <= MAX_GEMV_ROWS
        && tiles * 4 >= arch.compute_units * 3;
    streams_weights || (problem.has_neighbours && is_brief(problem.dtype))
}

/// The op as a linear layer, if the best kernel for it is one that absorbs the ops around it.
pub fn fusable_linear<B: Storage>(
    op: &Op<B>,
    target: &Target,
) -> Option<(MatmulAlgo, MatmulProblem<B::Size>)> {
    let problem = MatmulProblem {
        has_neighbours: true,
        ..MatmulProblem::linear(op)?
    };
    let algo = select(&problem, target, true);
    algo.is_fusable().then_some((algo, problem))
}
