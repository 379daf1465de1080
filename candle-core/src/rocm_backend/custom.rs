//! Kernels of the caller's own, and the handles that other HIP libraries take.

use super::{KernelSource, LaunchConfig, RocmDevice, RocmSlice};
use crate::Result;
use rocm_backend::{Argument, CustomKernel};
use std::ffi::c_void;
use zerocopy::IntoBytes;

impl RocmDevice {
    /// The `extern "C"` kernel `fn_name` of `source`, which is compiled for this GPU on first use
    /// and cached on disk. `module_name` names the source in errors.
    ///
    /// ```
    /// use candle_core::backend::{BackendDevice, BackendStorage};
    /// use candle_core::rocm_backend::LaunchConfig;
    /// use candle_core::{DType, Device};
    ///
    /// let source = r#"extern "C" __global__ void count(unsigned *out, unsigned step) {
    ///     out[threadIdx.x] = threadIdx.x * step;
    /// }"#;
    /// let device = Device::new_rocm(0)?;
    /// let gpu = device.as_rocm_device()?;
    /// let out = gpu.zeros_impl(&4.into(), DType::U32)?;
    /// let func = gpu.get_or_load_custom_func("count", "counting", source)?;
    /// let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (4, 1, 1), shared_mem_bytes: 0 };
    /// // SAFETY: four threads write the four elements.
    /// unsafe { func.builder().arg(out.as_rocm_slice::<u32>()?).arg(10u32).launch(config)? };
    /// assert_eq!(out.to_cpu_storage()?.as_slice::<u32>()?, [0, 10, 20, 30]);
    /// # Ok::<(), candle_core::Error>(())
    /// ```
    pub fn get_or_load_custom_func<'a>(
        &self,
        fn_name: &str,
        module_name: &str,
        source: impl Into<KernelSource<'a>>,
    ) -> Result<RocmFunc> {
        let kernel = self
            .backend()
            .custom_kernel(fn_name, module_name, &source.into())?;
        Ok(RocmFunc {
            kernel,
            device: self.clone(),
        })
    }

    /// The `hipStream_t` that all of Candle's work on this GPU is on. It lasts as long as the
    /// process. The call starts pending ops, and makes this GPU the thread's current HIP device.
    pub fn hip_stream(&self) -> Result<*mut c_void> {
        Ok(self.backend().raw_stream()?)
    }

    /// A `rocblas_handle` on [`hip_stream`](Self::hip_stream), or an error if rocBLAS does not serve
    /// this GPU. Candle's own products use another, so you may change its modes. All callers on a
    /// GPU get the same one: use it from one thread at a time, and do not destroy it.
    pub fn rocblas_handle(&self) -> Result<*mut c_void> {
        Ok(self.backend().raw_blas()?)
    }
}

/// A kernel from [`RocmDevice::get_or_load_custom_func`].
#[derive(Clone)]
pub struct RocmFunc {
    kernel: CustomKernel,
    device: RocmDevice,
}

impl RocmFunc {
    /// Starts a list of arguments.
    pub fn builder(&self) -> LaunchBuilder<'_> {
        LaunchBuilder {
            func: self,
            arguments: Vec::new(),
        }
    }
}

/// A kernel's arguments, in order. It borrows the storages until the launch.
pub struct LaunchBuilder<'a> {
    func: &'a RocmFunc,
    arguments: Vec<Argument<'a>>,
}

impl<'a> LaunchBuilder<'a> {
    /// Adds a number by value, or a [`RocmSlice`] as a pointer to its first element.
    pub fn arg(&mut self, argument: impl KernelArg<'a>) -> &mut Self {
        self.arguments.push(argument.into_argument());
        self
    }

    /// Adds a struct or an array by value, as its bytes. Eight zeros are a null pointer.
    pub fn arg_bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.arguments.push(Argument::Value(bytes.into()));
        self
    }

    /// Starts the kernel, in order with Candle's ops, and does not wait for it. It is an error if
    /// the arguments differ from the kernel's parameters in number or size.
    ///
    /// # Safety
    /// With these arguments and this grid, the kernel stays inside the slices, and writes only to
    /// storage that the caller has just made or holds by `&mut`.
    pub unsafe fn launch(&self, config: LaunchConfig) -> Result<()> {
        let RocmFunc { kernel, device } = self.func;
        Ok(device
            .backend()
            .launch_custom(kernel, config, &self.arguments)?)
    }
}

/// What [`LaunchBuilder::arg`] takes: integers, floats, `bool`, slices, and references to them.
pub trait KernelArg<'a>: sealed::IntoArgument<'a> {}

impl<'a, T: sealed::IntoArgument<'a>> KernelArg<'a> for T {}

mod sealed {
    pub trait IntoArgument<'a> {
        fn into_argument(self) -> super::Argument<'a>;
    }
}

impl<'a, 'slice: 'a, T> sealed::IntoArgument<'a> for RocmSlice<'slice, T> {
    fn into_argument(self) -> Argument<'a> {
        Argument::Pointer(&self.storage.buffer, self.offset_in_bytes())
    }
}

impl<'a, T: sealed::IntoArgument<'a> + Copy> sealed::IntoArgument<'a> for &T {
    fn into_argument(self) -> Argument<'a> {
        (*self).into_argument()
    }
}

macro_rules! by_value {
    ($($number:ty)*) => {$(
        impl<'a> sealed::IntoArgument<'a> for $number {
            fn into_argument(self) -> Argument<'a> {
                Argument::Value(self.as_bytes().into())
            }
        }
    )*};
}

by_value!(bool u8 i8 u16 i16 u32 i32 u64 i64 usize isize half::f16 half::bf16 f32 f64);
