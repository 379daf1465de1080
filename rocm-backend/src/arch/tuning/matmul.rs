//! The thresholds of matmuls.

use super::tunable::{tunables, NEVER};

tunables! {
    pub struct MatmulTuning as matmul for arch => {
        /// More rocBLAS calls than this cost more than copying an operand so that one call will do.
        max_blas_calls: usize = 8, in 1..=256, tries [1, 2, 4, 8, 16, 32];
        /// From how many rows on `DequantGemm` pays. That takes matrix cores that are much faster
        /// than `QGemm` can feed, and memory fast enough for the extra pass. gfx90a's have half the
        /// rate of gfx942's, so each row gains much less there.
        min_dequant_gemm_m: usize = match arch.has_matrix_cores && !arch.is_radeon {
                true if arch.is_any(&["gfx90a"]) => 768,
                true => 192,
                false => NEVER,
            },
            in 9..=NEVER, tries [65, 128, 192, 384, 768, NEVER];
        /// Whether `QGemmInt8` stands in for `QGemm`. Where there are no matrix cores for f16, a dot
        /// product of bytes does twice the work of one of halves.
        int8_tiles: bool = arch.is_any(&["gfx906", "gfx103"]), in false..=true, tries [false, true];
        /// With more slots for each expert, tiles read less than a pass over the weights for each
        /// slot.
        max_gemv_slots_per_expert: usize = 2, in 0..=64, tries [1, 2, 4, 8];
        /// `GemvFused` stages the row in every block, so it starts only enough to fill the GPU. On
        /// CDNA2 and 3, one block keeps on paper twice the bytes in flight that its unit's share of
        /// the bandwidth needs, and the L1 is too small for a second to find the row there.
        gemv_blocks_per_compute_unit: usize = if arch.is_any(&["gfx90a", "gfx94"]) { 1 } else { 2 },
            in 1..=16, tries [1, 2, 3, 4, 6, 8];
        min_gemv_busy_threads: usize = 64, in 32..=256, tries [32, 64, 128, 256];
        /// How much depth a compute unit goes through in `GemmSmall`, in about the time that a
        /// rocBLAS call and an epilogue's launch take to start.
        max_small_depth_bytes: usize = 8 << 10, in 0..=1 << 20,
            tries [2 << 10, 4 << 10, 8 << 10, 16 << 10, 32 << 10, 64 << 10];
        /// Starting and finishing one of its tiles takes about as long as this much depth.
        small_tile_overhead_bytes: usize = 1 << 10, in 0..=64 << 10, tries [256, 1 << 10, 4 << 10];
        /// With fewer rows of floats than this, `Gemv`'s plain arithmetic keeps up with memory.
        min_small_m: usize = 2, in 2..=9, tries [2, 3, 5, 9];
        /// Each of its tiles of rows decodes quantized weights again, so more rows take `QGemm`.
        max_small_quantized_m: usize = 64, in 8..=1024, tries [8, 16, 32, 64, 128];
    }
}
