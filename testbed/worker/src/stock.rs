//! Uses each part of Candle's interface that our patches touch.

use crate::llama::logits;
use candle_core::{bail, Device, DeviceLocation, Error, Result, Storage, Tensor};

candle_transformers::serde_default_fn!(usize, default_size, 7);

pub fn main() -> Result<()> {
    println!("{:?}", logits(&Device::Cpu)?);
    let image = Tensor::arange(0f32, 16., &Device::Cpu)?.reshape((1, 4, 2, 2))?;
    let grouped = image.conv2d(&image.reshape((2, 2, 2, 2))?, 1, 1, 1, 2)?;
    println!("{grouped}\n{grouped:?}");
    println!("{}", image.flatten_all()?.arg_sort_last_dim(false)?);

    // These compile only while the enums have no new variant.
    let device = match image.device() {
        Device::Cpu => "cpu",
        Device::Cuda(_) | Device::Metal(_) => "gpu",
    };
    let location = match image.device().location() {
        DeviceLocation::Cpu => "cpu",
        DeviceLocation::Cuda { .. } | DeviceLocation::Metal { .. } => "gpu",
    };
    let storage = match &*image.storage_and_layout().0 {
        Storage::Cpu(_) => "cpu",
        Storage::Cuda(_) | Storage::Metal(_) => "gpu",
    };
    println!("{device} {location} {storage}");

    let errors: [Error; 2] = [refuse().unwrap_err(), Device::new_cuda(0).unwrap_err()];
    println!("{errors:?}");
    Ok(())
}

fn refuse() -> Result<()> {
    bail!("size {}", default_size())
}
