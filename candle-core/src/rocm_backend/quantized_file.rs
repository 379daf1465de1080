//! Streams quantized tensors out of GGUF and GGML files, whose headers may be wrong.

use super::quantized::{bytes_of, encoding, Encoding};
use super::{QRocmStorage, RocmDevice};
use crate::quantized::gguf_file::{Content, TensorInfo};
use crate::quantized::{GgmlDType, QStorage, QTensor};
use crate::{Error, Result};
use std::io::{Read, Seek, SeekFrom};

fn size(info: &TensorInfo) -> Option<usize> {
    bytes_of(info.shape.dims(), info.ggml_dtype)
}

/// Models dequantize float tensors and drop them, so those do not last.
fn lasts(info: &TensorInfo) -> bool {
    matches!(encoding(info.ggml_dtype), Encoding::Blocks(_))
}

fn naming(name: &str) -> impl FnOnce(Error) -> Error + '_ {
    move |error| error.context(format!("cannot load the tensor {name}"))
}

pub fn read_gguf_tensor(
    device: &RocmDevice,
    file: &Content,
    (name, info): (&str, &TensorInfo),
    reader: &mut (impl Read + Seek),
) -> Result<QTensor> {
    let all: Vec<_> = file.tensor_infos.values().collect();
    read_tensor(device, info, &all, reader, file.tensor_data_offset).map_err(naming(name))
}

/// From the reader's position, which it leaves after the tensor.
pub fn read_ggml_tensor(
    device: &RocmDevice,
    name: String,
    ggml_dtype: GgmlDType,
    dims: Vec<usize>,
    reader: &mut (impl Read + Seek),
) -> Result<(String, QTensor)> {
    let info = TensorInfo {
        ggml_dtype,
        shape: dims.into(),
        offset: reader.stream_position()?,
    };
    let tensor = read_tensor(device, &info, &[], reader, 0).map_err(naming(&name))?;
    Ok((name, tensor))
}

/// `all` are the file's tensors, if they are known.
pub fn read_tensor(
    device: &RocmDevice,
    info: &TensorInfo,
    all: &[&TensorInfo],
    reader: &mut (impl Read + Seek),
    data_offset: u64,
) -> Result<QTensor> {
    let (dtype, shape) = (info.ggml_dtype, &info.shape);
    let Some(bytes) = size(info) else {
        crate::bail!("the shape {shape:?} cannot be made of {dtype:?} blocks")
    };
    let start = data_offset.saturating_add(info.offset);
    let left = reader.seek(SeekFrom::End(0))?.saturating_sub(start);
    if bytes as u64 > left {
        crate::bail!("the file is truncated: {bytes} bytes should start at {start}, but {left} do")
    }
    let later = all.iter().filter(|other| other.offset > info.offset);
    let room = later.map(|other| other.offset - info.offset).min();
    if let Some(room) = room.filter(|&room| bytes as u64 > room) {
        crate::bail!("the shape {shape:?} takes {bytes} bytes, but the next tensor is {room} on")
    }
    reader.seek(SeekFrom::Start(start))?;
    let lasting = all.iter().filter(|other| lasts(info) && lasts(other));
    let sizes = lasting.filter_map(|other| size(other));
    let buffer = device.backend().lasting_buffer(bytes, sizes);
    let storage = QRocmStorage::read(device, dtype, buffer, reader)?;
    QTensor::new(QStorage::Rocm(storage), shape)
}
