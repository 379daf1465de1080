//! The costs by which GEMMs and convolutions choose their tiles. Their unit is the time that a
//! compute unit's matrix cores take for one multiply-add of halves.

use super::tunable::tunables;

tunables! {
    pub struct TileTuning as tiles for _ => {
        /// A multiply-add of f32, or one with no matrix cores.
        plain_slowness: usize = 12, in 1..=64, tries [2, 4, 12];
        /// Taking an element of an operand through shared memory.
        staging_cost: usize = 48, in 0..=1024, tries [12, 24, 48, 96];
        /// What a quantized weight costs beyond that.
        decode_cost: usize = 32, in 0..=1024, tries [0, 32, 96];
        /// Writing an element of the result, or reading a split's sum again.
        store_cost: usize = 256, in 0..=1 << 14, tries [64, 128, 256, 512, 1024];
        launch_cost: usize = 6 << 20, in 0..=1 << 28, tries [2 << 20, 6 << 20, 16 << 20];
    }
}
