//! The thresholds of convolutions.

use super::tunable::tunables;

tunables! {
    pub struct ConvTuning as conv for arch => {
        /// Groups with fewer input channels would leave an implicit GEMM's tiles mostly empty.
        min_group_channels: usize = 8, in 2..=256, tries [4, 8, 16, 32];
        /// After im2col, images of fewer pixels share one GEMM.
        min_pixels_apart: usize = 512, in 0..=1 << 16, tries [128, 512, 2048];
        /// Reading an element from an image, one at a time, in the units of the tiles' costs.
        gather_cost: usize = if arch.is_radeon { 64 } else { 256 }, in 0..=4096, tries [32, 64, 128, 256, 512];
    }
}
