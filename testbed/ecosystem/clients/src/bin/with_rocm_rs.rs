//! rocm-rs scales one of Candle's tensors where it lies, with no copy.

use candle_core::backend::BackendStorage;
use candle_core::{
    bail, CpuStorage, Device, Error, InplaceOp1, Layout, Result, RocmStorage, Tensor,
};
use rocm_rs::hip::Stream;
use rocm_rs::rocblas::{level1::ScalType, Handle};
use std::mem::ManuallyDrop;

struct Scale(f32);

impl InplaceOp1 for Scale {
    fn name(&self) -> &'static str {
        "scale"
    }

    fn cpu_fwd(&self, _: &mut CpuStorage, _: &Layout) -> Result<()> {
        bail!("scale runs only on ROCm")
    }

    fn rocm_fwd(&self, storage: &mut RocmStorage, layout: &Layout) -> Result<()> {
        let Some((start, end)) = layout.contiguous_offsets() else {
            bail!("scale needs a contiguous tensor")
        };
        let first = storage
            .as_rocm_slice::<f32>()?
            .slice(start..end)?
            .device_ptr()?;
        // The stream is Candle's, so rocm-rs must not destroy it.
        let stream = ManuallyDrop::new(Stream::from_raw(storage.device().hip_stream()?.cast()));
        let handle = Handle::new().map_err(Error::wrap)?;
        handle.set_stream(&stream).map_err(Error::wrap)?;
        // SAFETY: the storage has so many elements from `first` on, and we hold it by `&mut`.
        unsafe { f32::rocblas_scal(&handle, (end - start).try_into()?, &self.0, first, 1) }
            .map_err(Error::wrap)
    }
}

fn main() -> anyhow::Result<()> {
    let device = Device::best_rocm()?;
    let squares = Tensor::new(&[1f32, 2., 3.], &device)?.sqr()?;
    squares.inplace_op1(&Scale(10.))?;
    clients::report(&device, (squares + 1.)?.to_vec1::<f32>()?)
}
