//! `ops::sdpa` beyond Metal's kernels, and its gradients.

use candle::attention::Settings;
use candle::autograd::with_gradient;
use candle::{Result, Tensor};

const NAME: &str = "sdpa";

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

/// `fused` serves the devices that have a kernel.
#[inline]
pub fn apply(
    operands @ [q, k, v]: [&Tensor; 3],
    mask: Option<&Tensor>,
    (causal, scale, softcapping): (bool, f32, f32),
    fused: impl FnOnce() -> Result<Tensor>,
) -> Result<Tensor> {
    #[cfg(feature = "rocm")]
    candle::rocm_backend::attention::check_devices(NAME, q, k, v)?;
    let result = match q.device() {
        candle::Device::Metal(_) => fused()?,
        #[cfg(feature = "rocm")]
        candle::Device::Rocm(_) => fused()?,
        _ => settings(mask, causal, scale, softcapping).by_ops(operands)?,
    };
    Ok(with_gradient(
        NAME,
        result,
        [q, k, v, mask.unwrap_or(q)],
        |result| {
            let (operands, mask) = (operands.map(Tensor::detach), mask.map(Tensor::detach));
            let result = result.clone();
            move |grad: &Tensor, mut wanted: [bool; 4]| {
                wanted[3] &= mask.as_ref().is_some_and(|mask| mask.dtype().is_float());
                let settings = settings(mask.as_ref(), causal, scale, softcapping);
                settings.gradients(operands.each_ref(), &result, (grad, wanted))
            }
        },
    ))
}
