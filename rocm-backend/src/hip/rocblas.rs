//! Strided-batched GEMM through rocBLAS.

use super::handles::{Handle, Stream};
use super::runtime::{string_at, GpuInfo, Hip, Refusal};
use super::sys::rocblas as sys;
use super::{discover, exit, hipblaslt, tensile};
use crate::error::{Error, Result};
use candle_kernels::hip::args::Address;
use candle_kernels::hip::DType;
use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::OnceLock;

/// A rocBLAS handle, bound to one stream.
pub struct Blas {
    api: &'static sys::Api,
    handle: Handle<sys::_rocblas_handle>,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let is_final =
            !matches!(error, Error::Call { code, .. } if code == sys::rocblas_status_memory_error);
        Self { error, is_final }
    }
}

fn unusable(reason: String) -> Error {
    Error::Library {
        library: "rocBLAS",
        reason,
    }
}

/// A row-major matrix, or the transpose of one.
#[derive(Clone, Copy)]
pub struct GemmOperand {
    pub address: Address,
    pub dtype: DType,
    pub transposed: bool,
    pub pitch: i32,
    pub batch_stride: i64,
}

/// `dst` (m, n) = `lhs` (m, k) × `rhs` (k, n). `dst` is not transposed.
pub struct Gemm {
    pub dst: GemmOperand,
    pub lhs: GemmOperand,
    pub rhs: GemmOperand,
    pub batch: i32,
    pub m: i32,
    pub n: i32,
    pub k: i32,
}

fn api(hip: &Hip) -> Result<&'static sys::Api> {
    static API: OnceLock<Result<sys::Api>> = OnceLock::new();
    let files = ["librocblas.so.4", "librocblas.so.5"];
    let load = || hip.load_companion("rocBLAS", files, sys::Api::from_library);
    API.get_or_init(load).as_ref().map_err(Error::clone)
}

fn file(api: &sys::Api) -> Option<PathBuf> {
    discover::file_of(api.rocblas_create_handle as *const _)
}

impl Blas {
    pub fn file_and_version(hip: &Hip) -> Result<(Option<PathBuf>, String)> {
        let (api, _call, mut text) = (api(hip)?, exit::delay()?, [0; 256]);
        // SAFETY: it is told the room that it has, less a zero that ends the text in any case.
        unsafe {
            let status = api.rocblas_get_version_string(text.as_mut_ptr(), text.len() - 1);
            check(api, "rocblas_get_version_string", status)?;
            Ok((file(api), string_at(text.as_ptr())))
        }
    }

    /// Fails with [`Error::Library`] if rocBLAS is missing or has no kernels for the GPU. It aborts
    /// the process when it finds none, so this must come before any product.
    pub fn check_serves(hip: &Hip, gpu: &GpuInfo) -> Result<PathBuf> {
        let (file, version) = Self::file_and_version(hip)?;
        file.filter(|file| tensile::has_kernels(file, &version, &gpu.target, gpu.xnack.as_deref()))
            .ok_or_else(|| unusable(format!("it has no kernels for {}", gpu.target)))
    }

    /// It loads rocBLAS only for the targets where that could be so.
    pub fn uses_hipblaslt(hip: &Hip, gpu: &GpuInfo) -> bool {
        hipblaslt::is_wanted(&gpu.target)
            && Self::check_serves(hip, gpu).is_ok_and(|file| hipblaslt::is_linked(&file))
    }

    /// For the current device.
    pub fn new(hip: &Hip, stream: &Stream, gpu: &GpuInfo) -> std::result::Result<Self, Refusal> {
        let (file, _call) = (Self::check_serves(hip, gpu)?, exit::delay()?);
        hipblaslt::check_starts(hip, &file, &gpu.target)?;
        // It may load one target's kernels and give them to every GPU. That was mended after
        // ROCm 7.2, in no release that we know.
        static SERVED: OnceLock<String> = OnceLock::new();
        let served = SERVED.get_or_init(|| gpu.target.clone());
        if *served != gpu.target {
            let reason = format!("it serves one target in a process, and that is {served}");
            return Err(unusable(reason).into());
        }
        let api = api(hip)?;
        let mut handle = std::ptr::null_mut();
        // SAFETY: `handle` outlives the calls, and the stream lasts as long as the process.
        unsafe {
            let status = api.rocblas_create_handle(&mut handle);
            check(api, "rocblas_create_handle", status)?;
            let status = api.rocblas_set_stream(handle, stream.handle.0.cast());
            check(api, "rocblas_set_stream", status)?;
            // Before ROCm 7 it may add partial sums in any order, so that results vary by run.
            let status = api.rocblas_set_atomics_mode(handle, sys::rocblas_atomics_not_allowed);
            check(api, "rocblas_set_atomics_mode", status)?;
        }
        exit::go_first();
        Ok(Self {
            api,
            handle: Handle(handle),
        })
    }

    /// Whether the error is rocBLAS's own, so that our kernel may still do the work.
    pub fn declined(error: &Error) -> bool {
        matches!(error, Error::Call { call, .. } if call.starts_with("rocblas"))
    }

    pub fn as_raw(&self) -> *mut c_void {
        self.handle.0.cast()
    }

    /// Half types are summed in f32.
    ///
    /// # Safety
    /// The operands describe device memory that the product may read and write.
    pub unsafe fn gemm(&mut self, gemm: &Gemm) -> Result<()> {
        let Gemm { dst, lhs, rhs, .. } = gemm;
        let sums = lhs.dtype.accumulator();
        let (one, zero): (*const c_void, *const c_void) = match sums {
            DType::F64 => ((&1f64 as *const f64).cast(), (&0f64 as *const f64).cast()),
            _ => ((&1f32 as *const f32).cast(), (&0f32 as *const f32).cast()),
        };
        let operation = |operand: &GemmOperand| match operand.transposed {
            true => sys::rocblas_operation_transpose,
            false => sys::rocblas_operation_none,
        };
        let pointer = |operand: &GemmOperand| operand.address.0 as *mut c_void;
        let _call = exit::delay()?;
        // rocBLAS is column-major, so it is asked for the transposed product: rhs first.
        #[rustfmt::skip]
        let status = self.api.rocblas_gemm_strided_batched_ex(
            self.handle.0, operation(rhs), operation(lhs), gemm.n, gemm.m, gemm.k, one,
            pointer(rhs), datatype(rhs.dtype)?, rhs.pitch, rhs.batch_stride,
            pointer(lhs), datatype(lhs.dtype)?, lhs.pitch, lhs.batch_stride, zero,
            pointer(dst), datatype(dst.dtype)?, dst.pitch, dst.batch_stride,
            pointer(dst), datatype(dst.dtype)?, dst.pitch, dst.batch_stride,
            gemm.batch, datatype(sums)?, sys::rocblas_gemm_algo_standard, 0, 0,
        );
        check(self.api, "rocblas_gemm_strided_batched_ex", status)
    }
}

fn datatype(dtype: DType) -> Result<sys::rocblas_datatype> {
    match dtype {
        DType::F16 => Ok(sys::rocblas_datatype_f16_r),
        DType::BF16 => Ok(sys::rocblas_datatype_bf16_r),
        DType::F32 => Ok(sys::rocblas_datatype_f32_r),
        DType::F64 => Ok(sys::rocblas_datatype_f64_r),
        _ => Err(Error::UnsupportedDType {
            op: "rocBLAS",
            dtype: dtype.name(),
        }),
    }
}

fn check(api: &sys::Api, call: &'static str, code: sys::rocblas_status) -> Result<()> {
    if code == sys::rocblas_status_success {
        return Ok(());
    }
    // SAFETY: it takes any code, and gives a static string.
    let message = unsafe { string_at(api.rocblas_status_to_string(code)) };
    Err(Error::Call {
        call,
        code,
        message,
    })
}
