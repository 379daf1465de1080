//! The thresholds of attention.

use super::tunable::tunables;

tunables! {
    pub struct AttentionTuning as attention for arch => {
        /// With fewer keys, in all or for each row, partial results cost more than they save.
        min_keys_per_split: usize = 128, in 32..=8192, tries [64, 128, 256, 512];
        min_keys_per_row: usize = 16, in 1..=1024, tries [4, 16, 64];
        /// In `Decode`, a block for each head of a GQA group would read the keys again. Up to this
        /// many bytes of keys in all, that takes less time than fewer blocks would.
        max_decode_bytes_reread: usize = 8 << 20, in 0..=1 << 30,
            tries [0, 2 << 20, 8 << 20, 32 << 20, 128 << 20];
        /// With fewer keys, the launch that merges `Decode`'s splits costs more than they save.
        min_decode_keys_to_split: usize = 384, in 0..=1 << 16, tries [128, 256, 384, 768, 1536];
        min_keys_per_decode_split: usize = 64, in 16..=8192, tries [32, 64, 128, 256];
        /// The keys are split until each compute unit has this many blocks. A Radeon's needs 16 waves
        /// to hide its latencies, and an Instinct's 8.
        prefill_blocks_per_compute_unit: usize =
            if arch.is_radeon { 2 } else { arch.wave_size.div_ceil(32) }, in 1..=4,
            tries [1, 2, 3, 4];
        /// The same for `SplitKv`. A Radeon's LDS has room for three, and an Instinct's for one.
        split_kv_blocks_per_compute_unit: usize = if arch.is_radeon { 3 } else { 1 }, in 1..=8,
            tries [1, 2, 3];
        /// From this many multiplications in the scores on, what `Prefill` can skip of a mask is
        /// worth the launch that scans it.
        min_products_to_scan_mask: usize = 1 << 28, in 0..=1 << 40;
    }
}
