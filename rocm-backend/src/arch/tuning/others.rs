//! The thresholds of ops that have only one algorithm.

use super::tunable::tunables;

tunables! {
    pub struct ElementwiseTuning as elementwise for _ => {
        /// From this size on, a transposed input is worth a pass through the transposing kernel.
        min_transposed_elements: usize = 1 << 16, in 0..=1 << 30,
            tries [1 << 14, 1 << 16, 1 << 18, 1 << 20, 1 << 22];
        /// With a shorter side, its tiles are mostly empty and the strided kernel does better.
        min_transposed_side: usize = 16, in 2..=1024, tries [4, 8, 16, 32, 64];
        /// For an expression on more, a generated kernel is worth compiling.
        max_interpreted_elements: usize = 1 << 19, in 0..=1 << 30;
        /// A multi-tensor launch gives a thread one element, which for more costs more than a
        /// launch.
        max_multi_tensor_elements: usize = 1 << 16, in 0..=1 << 22,
            tries [1 << 12, 1 << 14, 1 << 16, 1 << 18, 1 << 20];
    }
}

tunables! {
    pub struct GeneralTuning as general for _ => {
        /// The most that a convolution's patches, or dequantized or widened operands, take at a
        /// time. The tuner tries no more than the default, so that what fitted in memory still does.
        scratch_bytes: usize = 128 << 20, in 4 << 20..=512 << 20,
            tries [16 << 20, 32 << 20, 64 << 20, 128 << 20];
        /// Loads that a thread of a reduction should have to do before a line is shared more widely.
        reduce_loads: usize = 4, in 1..=32, tries [1, 2, 4, 8, 16];
        /// In a softmax's shorter rows, too many of the elements lie outside the whole vectors.
        min_peeled_vectors: usize = 16, in 4..=4096, tries [4, 16, 64, 256];
        /// A norm's kernel gives a row to one block. One that a model spells out for longer rows, as
        /// a group norm does, is shared among many.
        max_fused_norm_row: usize = 1 << 13, in 1 << 12..=1 << 22,
            tries [1 << 13, 1 << 14, 1 << 16, 1 << 18];
        /// Up to this many ids in a scatter's line, searching it for duplicates is cheaper than
        /// sorting.
        max_searched_ids: usize = 16, in 0..=1024, tries [4, 16, 64, 256];
    }
}
