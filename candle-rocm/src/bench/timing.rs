//! Wall time between synchronizations, so allocation and launch costs count.

use candle_core::{Device, Result, Tensor};
use std::time::Instant;

/// The work that is timed.
pub type Step = Box<dyn FnMut() -> Result<Tensor>>;

const BATCHES: usize = 5;
/// Long enough to hide the wait that ends a batch.
const BATCH_MICROS: f64 = 10_000.;

/// Steps that are `apart` cannot share a launch.
pub fn median_micros(
    device: &Device,
    apart: bool,
    step: &mut dyn FnMut() -> Result<Tensor>,
) -> Result<f64> {
    let mut batch = |steps: usize| -> Result<f64> {
        device.synchronize()?;
        let start = Instant::now();
        for _ in 0..steps {
            std::hint::black_box(step()?);
            if apart {
                start_pending(device)?;
            }
        }
        device.synchronize()?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / steps as f64)
    };
    let steps_for = |micros: f64| (BATCH_MICROS / micros).clamp(1., 10_000.) as usize;

    // The first step loads code, the second sizes a warm-up, and that sizes the batches.
    batch(1)?;
    let warm_up = steps_for(batch(1)?);
    let steps = match warm_up {
        1 => 1,
        _ => steps_for(batch(warm_up)?),
    };
    #[cfg(feature = "rocm")]
    if let Device::Rocm(gpu) = device {
        gpu.wait_for_kernels();
    }
    let mut times = (0..BATCHES)
        .map(|_| batch(steps))
        .collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[BATCHES / 2])
}

fn start_pending(device: &Device) -> Result<()> {
    match device {
        #[cfg(feature = "rocm")]
        Device::Rocm(gpu) => gpu.flush(),
        _ => Ok(()),
    }
}
