//! Quantized tensors: getting their blocks on and off the device.

use super::RocmDevice;
use crate::quantized::{GgmlDType, QStorage, QTensor};
use crate::{CpuStorage, DType, Device, Result, Shape, Tensor};
use rocm_backend::{Buffer, DType as Element, Kind, Output, QuantType, View};
use std::io::Read;

/// Blocks move in parts of about this size, so that no second copy of a tensor is ever held.
const PART_BYTES: usize = 1 << 20;

/// A quantized tensor's blocks in an AMD GPU's memory.
#[derive(Debug)]
pub struct QRocmStorage {
    pub(super) buffer: Buffer,
    pub(super) dtype: GgmlDType,
    pub(super) device: RocmDevice,
}

pub(super) enum Encoding {
    Blocks(QuantType),
    Floats(DType),
}

pub(super) fn encoding(dtype: GgmlDType) -> Encoding {
    Encoding::Blocks(match dtype {
        GgmlDType::F32 => return Encoding::Floats(DType::F32),
        GgmlDType::F16 => return Encoding::Floats(DType::F16),
        GgmlDType::BF16 => return Encoding::Floats(DType::BF16),
        GgmlDType::Q4_0 => QuantType::Q4_0,
        GgmlDType::Q4_1 => QuantType::Q4_1,
        GgmlDType::Q5_0 => QuantType::Q5_0,
        GgmlDType::Q5_1 => QuantType::Q5_1,
        GgmlDType::Q8_0 => QuantType::Q8_0,
        GgmlDType::Q8_1 => QuantType::Q8_1,
        GgmlDType::Q2K => QuantType::Q2K,
        GgmlDType::Q3K => QuantType::Q3K,
        GgmlDType::Q4K => QuantType::Q4K,
        GgmlDType::Q5K => QuantType::Q5K,
        GgmlDType::Q6K => QuantType::Q6K,
        GgmlDType::Q8K => QuantType::Q8K,
        GgmlDType::IQ4NL => QuantType::IQ4NL,
        GgmlDType::IQ4XS => QuantType::IQ4XS,
        GgmlDType::MXFP4 => QuantType::MXFP4,
    })
}

/// `None` if the last dimension is not whole blocks, or the size overflows.
pub(super) fn bytes_of(dims: &[usize], dtype: GgmlDType) -> Option<usize> {
    let (last, rest) = dims
        .split_last()
        .filter(|(last, _)| last.is_multiple_of(dtype.block_size()))?;
    let row = (last / dtype.block_size()).checked_mul(dtype.type_size())?;
    rest.iter()
        .try_fold(row, |bytes, &size| bytes.checked_mul(size))
}

impl QRocmStorage {
    /// The format of the blocks.
    pub fn dtype(&self) -> GgmlDType {
        self.dtype
    }

    /// The GPU that holds them.
    pub fn device(&self) -> &RocmDevice {
        &self.device
    }

    /// Their size, which is the same as in a file.
    pub fn storage_size_in_bytes(&self) -> usize {
        self.buffer.bytes()
    }

    /// Storage that a `quantize` call is about to fill.
    pub(crate) fn unwritten(device: &RocmDevice, elements: usize, dtype: GgmlDType) -> Self {
        let bytes = (elements / dtype.block_size()).saturating_mul(dtype.type_size());
        Self {
            buffer: device.backend().buffer(bytes),
            dtype,
            device: device.clone(),
        }
    }

    pub(crate) fn from_bytes(device: &RocmDevice, dtype: GgmlDType, data: &[u8]) -> Result<Self> {
        if !data.len().is_multiple_of(dtype.type_size()) {
            crate::bail!(
                "{} bytes are not whole {dtype:?} blocks of {}",
                data.len(),
                dtype.type_size()
            )
        }
        Self::read(device, dtype, device.backend().buffer(data.len()), data)
    }

    pub(super) fn read(
        device: &RocmDevice,
        dtype: GgmlDType,
        buffer: Buffer,
        mut reader: impl Read,
    ) -> Result<Self> {
        let storage = Self {
            buffer,
            dtype,
            device: device.clone(),
        };
        let (mut part, mut bound) = (Vec::new(), 0f32);
        for (offset, bytes) in storage.parts() {
            part.resize(bytes, 0);
            reader.read_exact(&mut part)?;
            if let Encoding::Blocks(quant) = encoding(dtype) {
                bound = bound.max(quant.weight_bound(&part));
            }
            let staged = device.backend().upload(&part)?;
            for (in_part, stored) in storage.places(&staged, offset) {
                device.backend().submit(
                    "load",
                    &Kind::Copy,
                    &[in_part.operand()],
                    Output::New(stored.operand()),
                )?;
            }
            // So that the next part can take this one's memory.
            device.flush()?;
        }
        storage.buffer.set_weight_bound(bound);
        Ok(storage)
    }

    /// The blocks as they were given.
    pub(crate) fn data(&self) -> Result<Vec<u8>> {
        let mut data = vec![0; self.buffer.bytes()];
        for (offset, bytes) in self.parts() {
            let staged = self.device.backend().buffer(bytes);
            for (in_part, stored) in self.places(&staged, offset) {
                (self.device.backend()).submit(
                    "data",
                    &Kind::Copy,
                    &[stored.operand()],
                    Output::New(in_part.operand()),
                )?;
            }
            self.device
                .backend()
                .download(&staged, 0, &mut data[offset..][..bytes])?;
        }
        Ok(data)
    }

    /// The offsets and sizes of runs of whole blocks.
    fn parts(&self) -> impl Iterator<Item = (usize, usize)> {
        let (total, most) = (
            self.buffer.bytes(),
            PART_BYTES - PART_BYTES % self.dtype.type_size(),
        );
        (0..total)
            .step_by(most)
            .map(move |offset| (offset, most.min(total - offset)))
    }

    /// Pairs of views: of a part laid out as in a file, and of where that is in the storage.
    fn places<'a>(&'a self, part: &'a Buffer, offset: usize) -> Vec<(View<'a>, View<'a>)> {
        let bytes = |buffer, offset| View::contiguous(buffer, Element::U8, offset, &[part.bytes()]);
        match encoding(self.dtype) {
            Encoding::Blocks(quant) => quant.field_views(part, &self.buffer, offset).collect(),
            Encoding::Floats(_) => vec![(bytes(part, 0), bytes(&self.buffer, offset))],
        }
    }

    /// With the CPU's quantizer, so that the bytes are the CPU's.
    pub(crate) fn quantize_onto(
        &mut self,
        src: &CpuStorage,
        importance: Option<(&[f32], usize)>,
    ) -> Result<()> {
        let (src, dtype) = (src.as_slice::<f32>()?, self.dtype);
        if bytes_of(&[src.len()], dtype) != Some(self.buffer.bytes()) {
            crate::bail!("quantize: the source is a view of a larger tensor; use force_contiguous")
        }
        let mut blocks = dtype.cpu_zeros(src.len());
        match importance {
            None => blocks.from_float(src),
            Some((weights, row)) => blocks.from_float_imatrix(src, weights, row),
        }
        let on_cpu = QTensor::new(QStorage::Cpu(blocks), src.len())?;
        *self = Self::from_bytes(&self.device, dtype, &on_cpu.data()?)?;
        Ok(())
    }

    pub(crate) fn check_shape(&self, shape: &Shape) -> Result<()> {
        let (dtype, bytes) = (self.dtype, self.buffer.bytes());
        if bytes_of(shape.dims(), dtype) != Some(bytes) {
            crate::bail!("{bytes} bytes of {dtype:?} data do not fit the shape {shape:?}")
        }
        Ok(())
    }
}

/// Exactly the tensor's elements, for the CPU's quantizer, which reads all of a storage.
pub fn on_host(src: &Tensor) -> Result<Tensor> {
    src.force_contiguous()?.to_device(&Device::Cpu)
}

pub fn qtensor_from_bytes(
    device: &RocmDevice,
    dtype: GgmlDType,
    data: &[u8],
    dims: Vec<usize>,
) -> Result<QTensor> {
    // As on the CPU, bytes after the tensor's are ignored.
    let data = bytes_of(&dims, dtype)
        .and_then(|bytes| data.get(..bytes))
        .unwrap_or(data);
    QTensor::new(
        QStorage::Rocm(QRocmStorage::from_bytes(device, dtype, data)?),
        dims,
    )
}
