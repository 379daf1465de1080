//! Values that depend only on a name. `reference/seeded.py` is its twin.

use candle_core::{Device, Result, Tensor};
use serde::Deserialize;

/// A shape, and the centre and spread of its values.
#[derive(Clone, Deserialize)]
pub struct Recipe(pub Vec<usize>, pub f64, pub f64);

/// From -1 to 1: SplitMix64, started from the FNV-1a hash of the name.
pub fn uniform(name: &str) -> impl Iterator<Item = f64> {
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let seed = name.bytes().fold(0xcbf2_9ce4_8422_2325, mix);
    (1u64..).map(move |step| {
        let z = seed.wrapping_add(step.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (z >> 40) as f64 / f64::from(1 << 23) - 1.
    })
}

impl Recipe {
    /// In f32 on the CPU, with values that bf16 holds.
    pub fn draw(&self, name: &str) -> Result<Tensor> {
        let Self(shape, centre, spread) = self;
        let rounded = |u: f64| half::bf16::from_f32((centre + spread * u) as f32).to_f32();
        let values = uniform(name).take(shape.iter().product()).map(rounded);
        Tensor::from_vec(values.collect(), &shape[..], &Device::Cpu)
    }
}
