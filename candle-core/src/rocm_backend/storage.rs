//! The storage type, and the steps that all its ops share.

use super::device::RocmDevice;
use super::dtype;
use crate::{CpuStorage, DType, Layout, Result};
use rocm_backend::{Buffer, DType as Element, Kind, Operand, Output, View};

/// A tensor's elements in an AMD GPU's memory.
#[derive(Debug)]
pub struct RocmStorage {
    pub(super) buffer: Buffer,
    pub(super) dtype: DType,
    pub(super) device: RocmDevice,
    /// Whether a write to it is known to update a tensor, and not to build a new one.
    pub(super) is_in_tensor: bool,
}

impl RocmDevice {
    #[inline]
    pub(super) fn unwritten(
        &self,
        name: &'static str,
        dtype: DType,
        dims: &[usize],
    ) -> Result<RocmStorage> {
        let size = dtype::moved_element(dtype, name)?.size();
        let bytes = dims
            .iter()
            .fold(size, |bytes, &dim| bytes.saturating_mul(dim));
        Ok(RocmStorage::new(self.backend().buffer(bytes), dtype, self))
    }

    /// Submits an op whose output is new, contiguous storage.
    #[inline]
    pub(super) fn produce(
        &self,
        name: &'static str,
        kind: &Kind,
        inputs: &[Operand],
        dtype: DType,
        dims: &[usize],
    ) -> Result<RocmStorage> {
        let element = match kind {
            Kind::Copy | Kind::Fill(_) | Kind::Index { .. } => dtype::moved_element(dtype, name)?,
            _ => dtype::element(dtype, name)?,
        };
        let buffer = self.backend().produce(name, kind, inputs, element, dims)?;
        Ok(RocmStorage::new(buffer, dtype, self))
    }
}

impl RocmStorage {
    #[inline]
    pub(super) fn new(buffer: Buffer, dtype: DType, device: &RocmDevice) -> Self {
        Self {
            buffer,
            dtype,
            device: device.clone(),
            is_in_tensor: false,
        }
    }

    pub(crate) fn not_kept(&self) -> Self {
        let buffer = self.device.backend().not_kept(self.buffer.bytes());
        Self::new(buffer, self.dtype, &self.device)
    }

    /// Submits an op whose output is a view of this storage.
    pub(super) fn write(
        &self,
        name: &'static str,
        kind: &Kind,
        inputs: &[Operand],
        view: Operand,
    ) -> Result<()> {
        let output = match self.is_in_tensor {
            true => Output::Update(view),
            false => Output::New(view),
        };
        Ok(self.device.backend().submit(name, kind, inputs, output)?)
    }

    /// For the first part of a concatenation, or a copy. True if no copy is needed.
    #[inline]
    pub(super) fn shares_rows_of(&mut self, src: Operand, rows: Option<usize>) -> Result<bool> {
        let is_alike = dtype::moved_element(self.dtype, "copy")? == src.dtype;
        Ok(!self.is_in_tensor
            && is_alike
            && self
                .device
                .backend()
                .share_rows(src, &mut self.buffer, rows)?)
    }

    /// For an op that computes with the elements.
    #[inline]
    pub(super) fn operand<'a>(
        &'a self,
        layout: &'a Layout,
        name: &'static str,
    ) -> Result<Operand<'a>> {
        Ok(self.operand_of(dtype::element(self.dtype, name)?, layout))
    }

    /// For an op that only moves them.
    #[inline]
    pub(super) fn moved<'a>(
        &'a self,
        layout: &'a Layout,
        name: &'static str,
    ) -> Result<Operand<'a>> {
        Ok(self.operand_of(dtype::moved_element(self.dtype, name)?, layout))
    }

    /// For an op that takes the elements in another shape than the tensor's.
    pub(super) fn view(&self, layout: &Layout, name: &'static str) -> Result<View<'_>> {
        let (element, offset) = (dtype::element(self.dtype, name)?, layout.start_offset());
        Ok(View::new(
            &self.buffer,
            element,
            offset,
            layout.dims(),
            layout.stride(),
        ))
    }

    #[inline]
    fn operand_of<'a>(&'a self, element: Element, layout: &'a Layout) -> Operand<'a> {
        Operand {
            buffer: &self.buffer,
            dtype: element,
            offset: layout.start_offset(),
            dims: layout.dims(),
            strides: Some(layout.stride()),
        }
    }

    pub(super) fn download(&self) -> Result<CpuStorage> {
        let read = |bytes: &mut [u8]| Ok(self.device.backend().download(&self.buffer, 0, bytes)?);
        dtype::from_bytes(self.dtype, self.buffer.bytes(), read)
    }

    /// Between GPUs this goes through the host, because direct copies corrupt data on some hosts.
    pub(crate) fn transfer_to_device(&self, device: &RocmDevice) -> Result<Self> {
        use crate::backend::BackendDevice;
        if device.location() != self.device.location() {
            return device.storage_from_cpu_storage(&self.download()?);
        }
        let bytes = [self.buffer.bytes()];
        let src = Operand::contiguous(&self.buffer, Element::U8, &bytes);
        let copy = device.produce("copy", &Kind::Copy, &[src], DType::U8, &bytes)?;
        Ok(Self {
            dtype: self.dtype,
            ..copy
        })
    }

    pub(crate) fn arg_sort_last_dim(
        &self,
        layout: &Layout,
        ascending: bool,
        _last_dim: usize,
    ) -> Result<Self> {
        let kind = Kind::ArgSort {
            descending: !ascending,
        };
        let src = self.operand(layout, "argsort")?;
        self.device
            .produce("argsort", &kind, &[src], DType::U32, layout.dims())
    }
}
