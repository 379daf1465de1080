//! Named tensors as the bytes of a safetensors file.

use anyhow::Result;
use candle_core::{Device, Tensor};
use std::collections::HashMap;

pub type Tensors = HashMap<String, Tensor>;

/// With one entry of metadata, the same tensors always give the same bytes.
pub fn serialize(tensors: &Tensors, key: &str, value: &str) -> Result<Vec<u8>> {
    // The serializer has no way to report a failure of the device, so it gets copies.
    let copies = (tensors.iter()).map(|(name, tensor)| Ok((name, tensor.to_device(&Device::Cpu)?)));
    let copies = copies.collect::<Result<Vec<_>>>()?;
    let metadata = [(key.to_owned(), value.to_owned())];
    Ok(safetensors::serialize(copies, Some(metadata.into()))?)
}
