//! The device that a command's options name.

use anyhow::Context;
use candle_core::{Device, Result};

pub fn open(ordinal: Option<usize>) -> Result<Device> {
    ordinal.map_or_else(Device::best_rocm, Device::new_rocm)
}

pub fn best_unless(wants_cpu: bool) -> anyhow::Result<Device> {
    match wants_cpu {
        true => Ok(Device::Cpu),
        false => Device::best_rocm().context("cannot open a GPU (--cpu runs without one)"),
    }
}

pub fn name(device: &Device) -> String {
    match device {
        Device::Rocm(gpu) => format!("Device::Rocm: {} ({})", gpu.name(), gpu.arch()),
        _ => "the CPU".to_owned(),
    }
}
