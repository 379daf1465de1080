//! The GEMVs of linear layers: of one row, of a few, and of slots that each have an expert.

use super::problem::{MatmulProblem, MAX_GEMV_ROWS};
use super::routed::Q8_BLOCK;
use crate::arch::{Arch, MatmulAlgo, Target};
use crate::ir::Size;
use candle_kernels::hip::args::{
    BLOCK, GEMV_ROWS_PAIRS, MAX_PAIRS_PER_BLOCK, MAX_SUMMED_SLOTS, STAGED_PADDING_BYTES,
};

/// With the sums, a block stays under 48 KiB.
pub const MAX_STAGED_BYTES: usize = 45 << 10;

fn can_stage<N: Size>(problem: &MatmulProblem<N>) -> bool {
    problem.pitch.is_some()
        && problem.k.is_multiple_of(Q8_BLOCK)
        && staged_bytes(problem) <= MAX_STAGED_BYTES
}

pub fn supports_one_row<N: Size>(problem: &MatmulProblem<N>) -> bool {
    problem.experts.is_none() && problem.m == 1 && can_stage(problem)
}

pub fn supports_rows<N: Size>(problem: &MatmulProblem<N>) -> bool {
    problem.experts.is_none() && problem.pitch.is_some() && problem.m <= MAX_GEMV_ROWS
}

pub fn supports_experts<N: Size>(problem: &MatmulProblem<N>) -> bool {
    problem.experts.is_some() && problem.summed <= MAX_SUMMED_SLOTS as usize && can_stage(problem)
}

/// The threads that share a line of weights. They set the order of the sums, so they depend on no
/// size but its length. Fewer than 8 would read parts of cache lines.
pub fn lanes(problem: &MatmulProblem, arch: &Arch) -> usize {
    let unit = (problem.quant).map_or(problem.dtype.vector_size(), |quant| quant.unit_weights());
    let units = problem.k / unit;
    // A wave of 64 reads whole lines of the scales too. Each lane wants four units in flight.
    if problem.quant.is_some() && units >= 4 * arch.wave_size {
        return arch.wave_size;
    }
    1 << (units / 2).clamp(8, 32).ilog2()
}

/// What a block keeps of the activations.
pub fn staged_bytes<N: Size>(problem: &MatmulProblem<N>) -> N {
    let depth = problem.k.saturating_mul(problem.summed);
    match problem.quant {
        Some(_) => {
            let blocks = (depth / Q8_BLOCK).saturating_mul(Q8_BLOCK + 2 * size_of::<f32>());
            blocks.saturating_add(STAGED_PADDING_BYTES as usize)
        }
        None => depth.saturating_mul(problem.dtype.size()),
    }
}

/// The pairs of lines that a block takes, so that `outputs` with `pairs` in all just fill the GPU.
pub fn pairs_per_block(
    (algo, problem): (MatmulAlgo, &MatmulProblem),
    [pairs, outputs]: [usize; 2],
    are_paired: bool,
    Target { arch, tuning }: &Target,
) -> usize {
    let (rows, at_once) = match algo {
        MatmulAlgo::GemvExperts => (problem.m / problem.summed, 1),
        MatmulAlgo::GemvRows => (1, GEMV_ROWS_PAIRS as usize),
        _ => (1, 1),
    };
    let max = match algo {
        // A thread finishes a column.
        MatmulAlgo::GemvFused if are_paired => BLOCK as usize,
        _ => MAX_PAIRS_PER_BLOCK as usize / problem.summed,
    };
    // `GemvRows` stages nothing, and needs a second block to hide its waits for activations.
    let least = 1 + usize::from(algo == MatmulAlgo::GemvRows);
    let resident = arch.compute_units * tuning.matmul.gemv_blocks_per_compute_unit.max(least);
    // Each output may end in a block that is not full.
    let blocks = (rows * (pairs.div_ceil(max) + outputs)).next_multiple_of(resident) / rows;
    let busy = tuning.matmul.min_gemv_busy_threads.min(BLOCK as usize) / lanes(problem, arch);
    (pairs.div_ceil(blocks + 1 - outputs))
        .max((busy * at_once).div_ceil(problem.summed))
        .next_multiple_of(at_once)
        .min(max)
}
