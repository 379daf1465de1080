//! `ops::sdpa` on ROCm.

use candle::rocm_backend::attention::{self, Settings};
use candle::{Result, Tensor};

const NAME: &str = "sdpa";

pub fn check_devices(q: &Tensor, k: &Tensor, v: &Tensor) -> Result<()> {
    attention::check_devices(NAME, q, k, v)
}

pub fn settings(mask: Option<&Tensor>, causal: bool, scale: f32, softcapping: f32) -> Settings<'_> {
    Settings {
        name: NAME,
        scale,
        softcap: (softcapping != 1.0).then_some(softcapping),
        window: [None, causal.then_some(0)],
        mask,
        ..Settings::default()
    }
}
