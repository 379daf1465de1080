//! Streams quantized tensors out of GGUF and GGML files, whose headers may be wrong.

use super::device::RocmDevice;
use super::gguf_index::{is_lasting, Index};
use super::quantized::{bytes_of, QRocmStorage};
use crate::quantized::gguf_file::{Content, TensorInfo};
use crate::quantized::{GgmlDType, QStorage, QTensor};
use crate::{Error, Result};
use rocm_backend::WeightSizes;
use std::io::{Read, Seek, SeekFrom};

fn naming(name: &str) -> impl FnOnce(Error) -> Error + '_ {
    move |error| error.context(format!("cannot load the tensor {name}"))
}

pub fn read_gguf_tensor(
    device: &RocmDevice,
    file: &Content,
    (name, info): (&str, &TensorInfo),
    reader: &mut (impl Read + Seek),
) -> Result<QTensor> {
    read_tensor(device, info, Some(file), reader, file.tensor_data_offset).map_err(naming(name))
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
    let tensor = read_tensor(device, &info, None, reader, 0).map_err(naming(&name))?;
    Ok((name, tensor))
}

/// `file` is the one that the tensor is in, if that is known.
pub fn read_tensor(
    device: &RocmDevice,
    info: &TensorInfo,
    file: Option<&Content>,
    reader: &mut (impl Read + Seek),
    data_offset: u64,
) -> Result<QTensor> {
    let (dtype, shape) = (info.ggml_dtype, &info.shape);
    let Some(bytes) = bytes_of(shape.dims(), dtype) else {
        crate::bail!("the shape {shape:?} cannot be made of {dtype:?} blocks")
    };
    let start = data_offset.saturating_add(info.offset);
    let file_bytes = reader.seek(SeekFrom::End(0))?;
    let left = file_bytes.saturating_sub(start);
    if bytes as u64 > left {
        crate::bail!("the file is truncated: {bytes} bytes should start at {start}, but {left} do")
    }
    let index = file.map(|file| (Index::of(file, file_bytes), file));
    let room = (index.as_ref()).and_then(|(index, file)| index.room_at(file, info.offset));
    if let Some(room) = room.filter(|&room| bytes as u64 > room) {
        crate::bail!("the shape {shape:?} takes {bytes} bytes, but the next tensor is {room} on")
    }
    reader.seek(SeekFrom::Start(start))?;
    let unknown = WeightSizes::default();
    let weights = index.as_ref().filter(|_| is_lasting(info));
    let buffer = (device.backend())
        .weight_buffer(bytes, weights.map_or(&unknown, |(index, _)| &index.weights));
    let storage = QRocmStorage::read(device, dtype, buffer, reader)?;
    QTensor::new(QStorage::Rocm(storage), shape)
}
