//! Which values stay on the host.
//!
//! A graph works its shapes out with ordinary ops, and an op such as `Reshape` must read them. On a
//! GPU each such read would be a wait. So shapes and small constants start on the host, and an op
//! runs there if all its data is there.

use candle::{bail, Device, Result, Tensor};
use std::ops::Range;

/// More than any shape, or any list of pads, has.
const MAX_HOST_ELEMENTS: usize = 64;

pub fn is_small(elements: usize) -> bool {
    elements <= MAX_HOST_ELEMENTS
}

/// The GPU that any of these is on, or else the CPU.
pub fn device_of<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<Device> {
    let devices = tensors.into_iter().map(Tensor::device);
    let mut gpus = devices.filter(|device| !device.is_cpu());
    let first = gpus.next().unwrap_or(&Device::Cpu);
    if let Some(other) = gpus.find(|other| !other.same_device(first)) {
        bail!("the inputs are on two devices, {first:?} and {other:?}")
    }
    Ok(first.clone())
}

/// Whether the op reads this input's values, where it would otherwise compute with them.
pub fn is_parameter(op: &str, position: usize, input: &Tensor) -> bool {
    let positions: Range<usize> = match op {
        "ConstantOfShape" | "If" | "Range" => 0..3,
        "CumSum" | "Expand" | "OneHot" | "Pad" | "Reshape" | "Resize" | "Slice" | "Split"
        | "Squeeze" | "Tile" | "Trilu" | "Unsqueeze" => 1..5,
        "Gather" if input.rank() == 0 => 1..2,
        "Pow" if input.elem_count() == 1 => 1..2,
        _ if op.starts_with("Reduce") => 1..2,
        _ => 0..0,
    };
    positions.contains(&position)
}

/// Whether small data can give a large result, which is then better made on the device.
pub fn enlarges(op: &str) -> bool {
    matches!(op, "Expand" | "Tile")
}
