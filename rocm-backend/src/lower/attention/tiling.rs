//! How the blocks of an algorithm share out the rows and the keys.

use super::problem::AttentionProblem;
use super::select::{block_rows, has_many_heads, shares};
use crate::arch::{AttentionAlgo, Target};
use crate::ir::{product, DType};

/// Of one piece of the work.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub block_rows: usize,
    /// For `Decode`.
    pub has_small_blocks: bool,
    /// For `Prefill`.
    pub is_tall: bool,
    pub row_tiles: usize,
    pub splits: usize,
    /// Partial results that a block leaves for each row.
    pub shares: usize,
    /// Pieces whose blocks take turns in the grid, so that the longest of them all start first.
    pub interleaved: usize,
    /// The rows of the mask, if it is scanned first.
    pub scanned_mask_rows: Option<[usize; 3]>,
}

impl Tiling {
    pub fn new(algo: AttentionAlgo, problem: &AttentionProblem, target: &Target) -> Self {
        let mut tiling = Self::unsplit(algo, problem, target, false);
        let blocks_per_unit = match algo {
            AttentionAlgo::Prefill => return Self::for_prefill(problem, target),
            AttentionAlgo::Decode => 1 + usize::from(tiling.has_small_blocks),
            // Two blocks of narrow heads fit wherever one of wide heads does.
            AttentionAlgo::SplitKv => (target.tuning.attention.split_kv_blocks_per_compute_unit)
                .max(1 + usize::from(problem.head_bucket() == 0)),
        };
        let splits = target.arch.compute_units * blocks_per_unit / tiling.blocks(problem);
        tiling.splits = splits.clamp(1, most_splits(algo, problem, target));
        tiling
    }

    fn unsplit(
        algo: AttentionAlgo,
        problem: &AttentionProblem,
        target: &Target,
        is_tall: bool,
    ) -> Self {
        let block_rows = block_rows(algo, problem, target) << usize::from(is_tall);
        Self {
            block_rows,
            has_small_blocks: block_rows > 1 || has_many_heads(problem, target),
            is_tall,
            // Never none, because it takes a block to find a sequence longer than was promised.
            row_tiles: problem.rows().div_ceil(block_rows).max(1),
            splits: 1,
            shares: shares(algo, problem),
            interleaved: 1,
            scanned_mask_rows: None,
        }
    }

    fn blocks(&self, problem: &AttentionProblem) -> usize {
        product(&[problem.count, self.row_tiles, self.splits])
    }

    /// The one that leaves the busiest compute unit with the least work.
    fn for_prefill(problem: &AttentionProblem, target: &Target) -> Self {
        /// This bounds the memory of the partial results.
        const MOST_TURNS: usize = 8;
        let (algo, units) = (AttentionAlgo::Prefill, target.arch.compute_units);
        let candidates = |is_tall| {
            let unsplit = Self {
                scanned_mask_rows: scanned_mask_rows(problem, target),
                ..Self::unsplit(algo, problem, target, is_tall)
            };
            let most = MOST_TURNS * units / unsplit.blocks(problem);
            let most = most.clamp(1, most_splits(algo, problem, target));
            (1..=most).map(move |splits| Self { splits, ..unsplit })
        };
        let can_be_tall =
            problem.head_bucket() == 0 && problem.has_plain_masks && !problem.has_small_f32_heads();
        let mut best = (candidates(false).chain(candidates(true).filter(|_| can_be_tall)))
            .min_by_key(|tiling| tiling.prefill_time(problem, target))
            .unwrap_or_else(|| Self::unsplit(algo, problem, target, false));
        best.interleaved = interleaved(problem.count, best.row_tiles * best.splits, target);
        best
    }

    /// In no particular unit.
    fn prefill_time(&self, problem: &AttentionProblem, target: &Target) -> usize {
        let tuning = &target.tuning.attention;
        let is_uneven = self.scanned_mask_rows.is_some() || problem.window[1] < problem.queries / 2;
        // Starting a block and combining its results takes about as long as `overhead` keys. Where
        // that is little, it pays for a unit to follow a long block with a short one.
        let (overhead, least_turns) = match problem.dtype {
            DType::F32 => (tuning.min_keys_per_split / 4, 1 + usize::from(is_uneven)),
            _ => (tuning.min_keys_per_split * 2, 1),
        };
        let turns = (self.blocks(problem).div_ceil(target.arch.compute_units))
            .max(least_turns.max(tuning.prefill_blocks_per_compute_unit));
        // A tall block reads LDS no more often than a usual one.
        let per_key = if self.is_tall { 5 } else { 3 };
        product(&[turns, problem.keys / self.splits + overhead, per_key])
    }
}

/// How many of the pieces take turns in the grid, with so many blocks each. No more than run at
/// about the same time, so that their keys stay in the cache.
pub fn interleaved(pieces: usize, blocks: usize, target: &Target) -> usize {
    let most = pieces.min(2 * target.arch.compute_units / blocks);
    let divides = |turns: &usize| pieces.is_multiple_of(*turns);
    (1..=most).rfind(divides).unwrap_or(1)
}

fn most_splits(algo: AttentionAlgo, problem: &AttentionProblem, target: &Target) -> usize {
    let tuning = &target.tuning.attention;
    let min_keys = match (algo, problem.dtype) {
        (AttentionAlgo::Decode, _) if problem.keys < tuning.min_decode_keys_to_split => usize::MAX,
        (AttentionAlgo::Decode, _) => tuning.min_keys_per_decode_split,
        // In f32 each key takes longer, and the more so the more rows see it.
        (AttentionAlgo::SplitKv, DType::F32) => tuning.min_keys_per_split / 2,
        (AttentionAlgo::Prefill, DType::F32) => tuning.min_keys_per_split / 4,
        _ => tuning.min_keys_per_split,
    };
    (problem.keys / min_keys.max(1)).max(1)
}

/// A mask that no two rows share is more likely a bias, and would be read twice.
fn scanned_mask_rows(problem: &AttentionProblem, target: &Target) -> Option<[usize; 3]> {
    let rows = problem.count.saturating_mul(problem.rows());
    let products = product(&[rows, problem.keys, problem.head_size]);
    let pays = products >= target.tuning.attention.min_products_to_scan_mask;
    (problem.mask_rows).filter(|own| pays && product(own) <= rows / 2)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::Arch;
    use crate::ir::MAX_POSITIONS;

    /// On 48 compute units, whose usual blocks have 128 rows.
    fn prefill(heads: usize, tokens: usize, mask_rows: Option<[usize; 3]>) -> Tiling {
        let problem = AttentionProblem {
            dtype: DType::F32,
            count: heads,
            queries: tokens,
            group: 1,
            keys: tokens,
            key_capacity: tokens,
            window: [MAX_POSITIONS; 2],
            head_size: 64,
            is_plain: true,
            has_plain_masks: true,
            mask_rows,
        };
        let target = Target::new(Arch::new("gfx1100", 32, 48));
        Tiling::new(AttentionAlgo::Prefill, &problem, &target)
    }

    #[test]
    fn blocks_are_tall_only_if_they_are_full_and_fill_the_gpu() {
        let sizes = [(96, 250), (96, 1100), (96, 128), (96, 300), (1, 250)];
        let tall = sizes.map(|(heads, tokens)| prefill(heads, tokens, None).is_tall);
        assert_eq!(tall, [true, true, false, false, false]);
    }

    #[test]
    fn keys_are_split_until_the_units_have_equal_work() {
        let splits = [12, 16, 24, 1000].map(|heads| prefill(heads, 1024, None).splits);
        assert_eq!(splits, [2, 3, 1, 1]);
    }

    #[test]
    fn only_a_large_mask_that_heads_share_is_scanned() {
        let scans = |tokens, rows| prefill(32, tokens, Some(rows)).scanned_mask_rows.is_some();
        assert!(scans(512, [1, 1, 512]));
        assert!(!scans(512, [1, 32, 512]));
        assert!(!scans(64, [1, 1, 64]));
    }
}
