//! The storage type, and the steps that all its ops share.

use super::{dtype, RocmDevice};
use crate::{CpuStorage, DType, Layout, Result};
use rocm_backend::{Buffer, DType as Element, Kind, Op, View};

/// A tensor's elements in an AMD GPU's memory.
#[derive(Debug)]
pub struct RocmStorage {
    pub(super) buffer: Buffer,
    pub(super) dtype: DType,
    pub(super) device: RocmDevice,
}

impl RocmDevice {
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
    pub(super) fn produce<const N: usize>(
        &self,
        name: &'static str,
        kind: Kind,
        inputs: [View; N],
        dtype: DType,
        dims: &[usize],
    ) -> Result<RocmStorage> {
        let output = self.unwritten(name, dtype, dims)?;
        let element = match kind {
            Kind::Copy | Kind::Fill(_) | Kind::Index { .. } => dtype::moved_element(dtype, name)?,
            _ => dtype::element(dtype, name)?,
        };
        self.submit(
            name,
            kind,
            inputs,
            View::contiguous(&output.buffer, element, 0, dims),
        )?;
        Ok(output)
    }

    pub(super) fn submit<const N: usize>(
        &self,
        name: &'static str,
        kind: Kind,
        inputs: [View; N],
        output: View,
    ) -> Result<()> {
        Ok(self.backend().submit(Op::new(name, kind, inputs, output))?)
    }
}

impl RocmStorage {
    pub(super) fn new(buffer: Buffer, dtype: DType, device: &RocmDevice) -> Self {
        Self {
            buffer,
            dtype,
            device: device.clone(),
        }
    }

    /// For an op that computes with the elements.
    pub(super) fn view(&self, layout: &Layout, name: &'static str) -> Result<View> {
        Ok(self.view_as(dtype::element(self.dtype, name)?, layout))
    }

    /// For an op that only moves them.
    pub(super) fn moved_view(&self, layout: &Layout, name: &'static str) -> Result<View> {
        Ok(self.view_as(dtype::moved_element(self.dtype, name)?, layout))
    }

    fn view_as(&self, element: Element, layout: &Layout) -> View {
        View::new(
            &self.buffer,
            element,
            layout.start_offset(),
            layout.dims(),
            layout.stride(),
        )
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
        let src = View::contiguous(&self.buffer, Element::U8, 0, &bytes);
        let copy = device.produce("copy", Kind::Copy, [src], DType::U8, &bytes)?;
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
        let src = self.view(layout, "argsort")?;
        self.device
            .produce("argsort", kind, [src], DType::U32, layout.dims())
    }
}
