//! The costs by which GEMMs and convolutions choose their tiles. Their unit is the time that a
//! compute unit's matrix cores take for one multiply-add of halves.
//!
//! An Instinct's defaults are fitted to times on an NVIDIA GPU. A Radeon's are worked out from the
//! RX 7900 XTX's published rates: its matrix cores are slower beside all the rest.

use super::tunable::tunables;

tunables! {
    pub struct TileTuning as tiles for arch => {
        /// A multiply-add of f32, or one with no matrix cores.
        plain_slowness: usize = if arch.is_radeon { 4 } else { 12 }, in 1..=64, tries [2, 4, 12];
        /// Taking an element of an operand through shared memory.
        staging_cost: usize = if arch.is_radeon { 16 } else { 100 }, in 0..=1024, tries [8, 16, 40, 100, 200];
        /// What a quantized weight costs beyond that.
        decode_cost: usize = 20, in 0..=1024, tries [0, 20, 80];
        /// Writing an element of the result, or reading a split's sum again.
        store_cost: usize = if arch.is_radeon { 256 } else { 448 }, in 0..=1 << 14, tries [128, 256, 448, 1024];
        launch_cost: usize = 6 << 20, in 0..=1 << 28, tries [2 << 20, 6 << 20, 16 << 20];
    }
}
