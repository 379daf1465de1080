//! The GPU that a command's `--device` names.

use candle_core::Device;

pub fn open(ordinal: Option<usize>) -> candle_core::Result<Device> {
    ordinal.map_or_else(Device::best_rocm, Device::new_rocm)
}
