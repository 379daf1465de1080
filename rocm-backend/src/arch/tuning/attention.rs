//! The thresholds of attention.

use super::tunable::tunables;

tunables! {
    pub struct AttentionTuning as attention for _ => {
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
    }
}
