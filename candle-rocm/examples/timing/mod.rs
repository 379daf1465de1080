//! Times a model's passes.

use candle_core::{Device, Result};
use std::time::Instant;

const WARM_UPS: usize = 2;
const ROUNDS: usize = 5;
const PASSES_PER_ROUND: usize = 3;

/// A line that starts with the median milliseconds. The peak includes the warm-up.
pub fn measure(device: &Device, mut pass: impl FnMut() -> Result<()>) -> Result<String> {
    let mut round = || -> Result<f64> {
        device.synchronize()?;
        let start = Instant::now();
        (0..PASSES_PER_ROUND).try_for_each(|_| pass())?;
        device.synchronize()?;
        Ok(start.elapsed().as_secs_f64() * 1e3 / PASSES_PER_ROUND as f64)
    };
    (0..WARM_UPS).try_for_each(|_| round().map(drop))?;
    device.as_rocm_device()?.wait_for_kernels();
    let mut times = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    let peak = device.as_rocm_device()?.memory_use().peak >> 20;
    Ok(format!(
        "{:.2} ms (from {:.2} to {:.2}), with {peak} MiB at the peak",
        times[ROUNDS / 2],
        times[0],
        times[ROUNDS - 1]
    ))
}
