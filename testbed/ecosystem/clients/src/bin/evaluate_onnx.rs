//! `evaluate_onnx MODEL...` evaluates each `NAME.onnx` on `NAME.in`, and writes `NAME.out`. Those
//! are safetensors files. It prints each model's error, or null.

use candle_core::{safetensors, Device, Result};
use std::path::Path;

fn evaluate(path: &Path, device: &Device) -> Result<()> {
    let inputs = safetensors::load(path.with_extension("in"), device)?;
    let outputs = candle_onnx::simple_eval(&candle_onnx::read_file(path)?, inputs)?;
    assert!(outputs.values().all(|one| one.device().same_device(device)));
    safetensors::save(&outputs, path.with_extension("out"))
}

fn main() -> anyhow::Result<()> {
    let device = Device::cuda_if_available(0)?;
    let error = |path: &String| Some(evaluate(path.as_ref(), &device).err()?.to_string());
    clients::report(
        &device,
        Vec::from_iter(clients::arguments().iter().map(error)),
    )
}
