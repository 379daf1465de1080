//! Attention: `sdpa` where the backend has it, and elsewhere the ops that models use instead.

use super::timing::Step;
use candle_core::{bail, Device, Result, Tensor};
use candle_nn::ops::{sdpa, softmax_last_dim};
use candle_transformers::utils::repeat_kv;

/// Candle's CUDA kernels count elements in 32 bits, some of them signed.
const MOST_UNFUSED_SCORES: usize = 1 << 31;

pub fn step(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Result<Step> {
    let ((batch, heads, queries, size), (_, key_heads, keys, _)) = (q.dims4()?, k.dims4()?);
    let (device, scale) = (q.device(), (size as f32).sqrt().recip());
    if !device.is_cuda() {
        return Ok(Box::new(move || sdpa(&q, &k, &v, None, causal, scale, 1.)));
    }

    if batch * heads * queries * keys > MOST_UNFUSED_SCORES {
        bail!("too many scores for unfused attention")
    }
    let positions = Tensor::arange(0, keys as u32, device)?;
    let own = positions.narrow(0, keys - queries, queries)?.unsqueeze(1)?;
    let hidden = positions.broadcast_gt(&own)?;
    let lowest = Tensor::new(f32::NEG_INFINITY, device)?.to_dtype(q.dtype())?;
    Ok(Box::new(move || {
        let repeated = |x: &Tensor| repeat_kv(x.clone(), heads / key_heads);
        let mut scores = (q.matmul(&repeated(&k)?.t()?)? * f64::from(scale))?;
        if causal {
            let everywhere = |x: &Tensor| x.broadcast_as(scores.shape());
            scores = everywhere(&hidden)?.where_cond(&everywhere(&lowest)?, &scores)?;
        }
        softmax_last_dim(&scores)?.matmul(&repeated(&v)?)
    }))
}

/// What a step takes from the driver beyond its output, with nothing cached, where that is known.
pub fn extra_bytes(device: &Device, step: &mut Step) -> Result<Option<usize>> {
    #[cfg(feature = "rocm")]
    if let Device::Rocm(gpu) = device {
        device.synchronize()?;
        gpu.release_cached_memory()?;
        gpu.reset_peak_memory();
        let before = gpu.memory_use().peak;
        let output = step()?;
        device.synchronize()?;
        let expected = before + output.elem_count() * output.dtype().size_in_bytes();
        return Ok(Some(gpu.memory_use().peak.saturating_sub(expected)));
    }
    let _ = (device, step);
    Ok(None)
}
