//! Fused ops against the CPU in f64, and against the same ops run one at a time.

extern crate candle as candle_core;

mod bits;
mod generated;
mod growing;
mod images;
mod models;
mod patterns;
mod pending;
mod products;
mod programs;
mod reference;
mod scene;
mod scores;

use anyhow::{ensure, Result};
use candle_core::{DType, Device, Tensor};
use rand::Rng;

const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

fn device(fuses: bool) -> Device {
    let device = test_support::own_gpu();
    device.as_rocm_device().unwrap().set_fusion(fuses);
    device
}

/// Of our kernels and of rocBLAS's. The CPU has none.
fn launches(device: &Device) -> u64 {
    let counters = device.as_rocm_device().map(|gpu| gpu.counters());
    counters.map_or(0, |counters| counters.launches + counters.blas_calls)
}

fn random(rng: &mut impl Rng, dims: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
    let values = (0..dims.iter().product()).map(|_| rng.random_range(-2f32..2.));
    let values = Tensor::from_iter(values, &Device::Cpu)?.reshape(dims)?;
    Ok(values.to_dtype(dtype)?.to_device(device)?)
}

fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    test_support::judge::elements(tensor)
}

/// NaNs and infinities match, and the rest is within `tolerance` of the largest value.
fn agree(fused: &[f64], eager: &[f64], tolerance: f64) -> Result<()> {
    ensure!(fused.len() == eager.len(), "the sizes differ");
    let finite = eager.iter().filter(|value| value.is_finite());
    let bound = tolerance * finite.fold(0f64, |largest, value| largest.max(value.abs()));
    for (at, (a, b)) in fused.iter().zip(eager).enumerate() {
        let close = a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= bound;
        ensure!(close, "element {at} is {a} fused, and {b} not");
    }
    Ok(())
}
