//! The choice of attention's algorithm, and of how many ways it splits the keys.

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
fn has_many_heads(problem: &AttentionProblem, target: &Target) -> bool {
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

fn shares(algo: AttentionAlgo, problem: &AttentionProblem) -> usize {
    match algo {
        AttentionAlgo::SplitKv => SPLIT_KV_WAVES as usize / waves_per_head(problem),
        _ => 1,
    }
}

fn block_rows(algo: AttentionAlgo, problem: &AttentionProblem, target: &Target) -> usize {
    let arch = &target.arch;
    match algo {
        AttentionAlgo::Decode => decode_heads(problem, target),
        _ => {
            BLOCK as usize / arch.wave_size * TILE / waves_per_head(problem) / shares(algo, problem)
        }
    }
}

/// How the blocks share one piece of the work.
#[derive(Debug)]
pub struct Tiling {
    pub block_rows: usize,
    /// For `Decode`.
    pub has_small_blocks: bool,
    pub row_tiles: usize,
    pub splits: usize,
    /// Partial results that a block leaves for each row.
    pub shares: usize,
}

impl Tiling {
    pub fn new(algo: AttentionAlgo, problem: &AttentionProblem, target: &Target) -> Self {
        let (arch, tuning) = (&target.arch, &target.tuning.attention);
        let block_rows = block_rows(algo, problem, target);
        let has_small_blocks = block_rows > 1 || has_many_heads(problem, target);
        // Never none, because it takes a block to find a sequence longer than was promised.
        let row_tiles = problem.rows().div_ceil(block_rows).max(1);
        // Splitting aims to fill the GPU once. With wide heads a block fills a compute unit.
        let blocks_per_unit = match algo {
            AttentionAlgo::Decode if has_small_blocks => 2,
            AttentionAlgo::SplitKv if problem.head_bucket() == 0 => 2,
            AttentionAlgo::Prefill if waves_per_head(problem) <= 2 => 2,
            _ => 1,
        };
        let min_keys = match algo {
            AttentionAlgo::Decode if problem.keys < tuning.min_decode_keys_to_split => usize::MAX,
            AttentionAlgo::Decode => tuning.min_keys_per_decode_split,
            // f32 has no matrix cores here, so each key takes longer.
            _ if problem.dtype == DType::F32 => tuning.min_keys_per_split / 2,
            _ => tuning.min_keys_per_split,
        };
        let blocks = problem.count.saturating_mul(row_tiles);
        let splits = arch.compute_units * blocks_per_unit / blocks;
        Self {
            block_rows,
            has_small_blocks,
            row_tiles,
            splits: splits.min(problem.keys / min_keys.max(1)).max(1),
            shares: shares(algo, problem),
        }
    }
}
