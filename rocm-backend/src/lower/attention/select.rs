//! The choice of attention's algorithm, and the rows that its blocks take.

use super::problem::AttentionProblem;
use crate::arch::{AttentionAlgo, AttentionTuning, Target};
use crate::ir::{product, DType, Operation};
use candle_kernels::hip::args::{
    ATTN_DECODE_ELEMENTS, BLOCK, MAX_HEAD_DIM_PER_WAVE, SPLIT_KV_WAVES,
};
use candle_kernels::hip::table::{AttnDecodeGqa, AttnSplitKv};

/// The rows of a matrix tile.
const TILE: usize = 16;
/// In `Decode`, a key lies along 8 to 32 lanes.
pub const DECODE_HEAD_SIZES: [usize; 2] = [
    8 * ATTN_DECODE_ELEMENTS as usize,
    32 * ATTN_DECODE_ELEMENTS as usize,
];

/// Whether the algorithm gives the right answer.
pub fn supports(algo: AttentionAlgo, problem: &AttentionProblem) -> bool {
    match algo {
        AttentionAlgo::Decode => {
            problem.is_plain && problem.queries == 1 && problem.head_size <= DECODE_HEAD_SIZES[1]
        }
        AttentionAlgo::SplitKv => {
            problem.has_plain_masks && problem.head_bucket() < AttnSplitKv::ALL.len()
        }
        AttentionAlgo::Prefill => true,
    }
}

/// The fastest algorithm that supports the problem.
pub fn select(problem: &AttentionProblem, target: &Target) -> AttentionAlgo {
    use AttentionAlgo::*;
    let Target { arch, tuning } = target;
    let can = |algo| supports(algo, problem);
    if let Some(forced) = tuning.forced.attention.filter(|&algo| can(algo)) {
        return forced;
    }
    let (tuning, rows, keys) = (&tuning.attention, problem.rows(), problem.keys);
    let has_tiles = arch.has_matrix_cores && problem.dtype != DType::F32;
    let tiles_pay = has_tiles && problem.group > 1 && can(SplitKv);
    if can(Decode) && !(tiles_pay && rereading_costs(problem, tuning)) {
        return Decode;
    }
    let has_few_rows = rows <= block_rows(SplitKv, problem, target)
        && keys >= (tuning.min_keys_per_split).max(rows * tuning.min_keys_per_row);
    match can(SplitKv) && has_few_rows {
        true => SplitKv,
        false => Prefill,
    }
}

fn rereading_costs(problem: &AttentionProblem, tuning: &AttentionTuning) -> bool {
    let sizes = [
        problem.count,
        problem.group,
        problem.keys,
        problem.head_size,
    ];
    product(&sizes).saturating_mul(problem.dtype.size()) > tuning.max_decode_bytes_reread
}

/// Whether large blocks, one for each head, would have to take turns.
pub fn has_many_heads(problem: &AttentionProblem, target: &Target) -> bool {
    problem.count.saturating_mul(problem.group) > target.arch.compute_units
}

/// The query heads that share a block's keys in `Decode`: equal parts of the group.
fn decode_heads(problem: &AttentionProblem, target: &Target) -> usize {
    match rereading_costs(problem, &target.tuning.attention) || has_many_heads(problem, target) {
        true => (problem.group).div_ceil(problem.group.div_ceil(AttnDecodeGqa::ALL.len())),
        false => 1,
    }
}

/// The waves that lie along one head.
fn waves_per_head(problem: &AttentionProblem) -> usize {
    (problem.padded_head_size()).div_ceil(MAX_HEAD_DIM_PER_WAVE as usize)
}

pub fn shares(algo: AttentionAlgo, problem: &AttentionProblem) -> usize {
    match algo {
        AttentionAlgo::SplitKv => SPLIT_KV_WAVES as usize / waves_per_head(problem),
        _ => 1,
    }
}

pub fn block_rows(algo: AttentionAlgo, problem: &AttentionProblem, target: &Target) -> usize {
    let arch = &target.arch;
    match algo {
        AttentionAlgo::Decode => decode_heads(problem, target),
        _ => {
            BLOCK as usize / arch.wave_size * TILE / waves_per_head(problem) / shares(algo, problem)
        }
    }
}
