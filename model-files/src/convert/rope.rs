//! How a Llama's RoPE is stored in GGUF.

use candle_core::Tensor;
use candle_transformers::models::llama::{Config, Llama3RopeType};
use std::f64::consts::TAU;

/// By how much each of a head's waves is slowed: not at all if it turned often within the original
/// context, fully if it turned seldom, and by a blend between the two. `None` if there is no scaling.
pub fn rope_factors(config: &Config, head: usize) -> Option<Vec<f32>> {
    let scaling = config.rope_scaling.as_ref();
    let scaling = scaling.filter(|s| matches!(s.rope_type, Llama3RopeType::Llama3))?;
    let [few, many, full] = [
        scaling.low_freq_factor,
        scaling.high_freq_factor,
        scaling.factor,
    ]
    .map(f64::from);
    let factor = |index: usize| {
        let wavelength = TAU * f64::from(config.rope_theta).powf(index as f64 / head as f64);
        let turns = scaling.original_max_position_embeddings as f64 / wavelength;
        let kept = ((turns - few) / (many - few)).clamp(0., 1.);
        (kept + (1. - kept) / full).recip() as f32
    };
    Some((0..head).step_by(2).map(factor).collect())
}

/// RoPE turns a head's two halves together in the source, and neighbouring rows in GGUF.
pub fn interleave_halves(matrix: &Tensor, head: usize) -> candle_core::Result<Tensor> {
    let halves = matrix.reshape(((), 2, head / 2, matrix.dim(1)?))?;
    halves.transpose(1, 2)?.reshape(matrix.shape())
}
