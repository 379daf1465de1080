//! A rocBLAS call as an in-place op: `sum += a · b`, with no temporary for the product.

use candle_core::backend::BackendStorage;
use candle_core::{
    bail, CpuStorage, Device, Error, InplaceOp3, Layout, Result, RocmStorage, Tensor,
};
use libloading::Library;
use std::ffi::{c_int, c_void};

#[rustfmt::skip]
type Sgemm = unsafe extern "C" fn(
    *mut c_void, c_int, c_int, c_int, c_int, c_int,
    &f32, *const f32, c_int, *const f32, c_int, &f32, *mut f32, c_int,
) -> c_int;
const NOT_TRANSPOSED: c_int = 111;

struct AddProduct(Sgemm);

/// Its first element, rows and columns.
fn matrix(storage: &RocmStorage, layout: &Layout) -> Result<(*mut f32, c_int, c_int)> {
    let (rows, columns) = layout.shape().dims2()?;
    let Some((start, end)) = layout.contiguous_offsets() else {
        bail!("add-product needs contiguous tensors")
    };
    let first = storage
        .as_rocm_slice::<f32>()?
        .slice(start..end)?
        .device_ptr()?;
    Ok((first, rows.try_into()?, columns.try_into()?))
}

impl InplaceOp3 for AddProduct {
    fn name(&self) -> &'static str {
        "add-product"
    }

    fn cpu_fwd(
        &self,
        _: &mut CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<()> {
        bail!("add-product runs only on ROCm")
    }

    fn rocm_fwd(
        &self,
        sum: &mut RocmStorage,
        sum_layout: &Layout,
        a: &RocmStorage,
        a_layout: &Layout,
        b: &RocmStorage,
        b_layout: &Layout,
    ) -> Result<()> {
        let handle = sum.device().rocblas_handle()?;
        let ((sum, m, n), (a, rows, k), (b, depth, columns)) = (
            matrix(sum, sum_layout)?,
            matrix(a, a_layout)?,
            matrix(b, b_layout)?,
        );
        if (rows, depth, columns) != (m, k, n) {
            bail!("add-product got shapes that do not fit")
        }
        let plain = NOT_TRANSPOSED;
        // SAFETY: the shapes were checked. rocBLAS is column-major, so `b` comes first.
        match unsafe { self.0(handle, plain, plain, n, m, k, &1., b, n, a, k, &1., sum, n) } {
            0 => Ok(()),
            status => bail!("rocblas_sgemm failed with {status}"),
        }
    }
}

pub fn main() -> Result<()> {
    let device = Device::best_rocm()?;
    // This loads rocBLAS, or says why it cannot serve the GPU.
    device.as_rocm_device()?.rocblas_handle()?;
    // SAFETY: the function has this signature, and Candle never unloads the library.
    let sgemm = unsafe {
        let rocblas = Library::new("librocblas.so.5").or_else(|_| Library::new("librocblas.so.4"));
        *rocblas
            .map_err(Error::wrap)?
            .get::<Sgemm>(b"rocblas_sgemm")
            .map_err(Error::wrap)?
    };

    let a = Tensor::new(&[[1f32, 2.], [3., 4.]], &device)?;
    let sum = (&a * 100.)?;
    sum.inplace_op3(&a, &a.sqr()?, &AddProduct(sgemm))?;
    println!("{sum}");
    assert_eq!(sum.to_vec2::<f32>()?, [[119., 236.], [339., 476.]]);
    Ok(())
}
