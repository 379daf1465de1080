//! rocBLAS's strided-batched GEMM, over cuBLAS.

use crate::context::{current_device, select};
use crate::cuda::{cublas, Cublas, Handle, Status};
use std::ffi::{c_char, c_int, c_void};

// rocblas_status
const SUCCESS: Status = 0;
const INVALID_HANDLE: Status = 1;
const NOT_IMPLEMENTED: Status = 2;
const MEMORY_ERROR: Status = 5;
const INTERNAL_ERROR: Status = 6;
const INVALID_VALUE: Status = 11;

// rocblas_operation
pub const PLAIN: c_int = 111;
pub const TRANSPOSED: c_int = 112;

// rocblas_datatype
pub const F16: c_int = 150;
pub const F32: c_int = 151;
pub const F64: c_int = 152;
pub const BF16: c_int = 168;

/// Runs a cuBLAS call on this thread's device, and gives its status rocBLAS's number.
fn with_cublas(call: impl FnOnce(&Cublas) -> Status) -> Status {
    let (SUCCESS, Some(cublas)) = (select(current_device()), cublas()) else {
        return INTERNAL_ERROR;
    };
    match call(cublas) {
        0 => SUCCESS,
        1 => INVALID_HANDLE,
        3 => MEMORY_ERROR,
        7 => INVALID_VALUE,
        15 => NOT_IMPLEMENTED,
        _ => INTERNAL_ERROR,
    }
}

fn cublas_operation(operation: c_int) -> Option<c_int> {
    match operation {
        PLAIN => Some(0),
        TRANSPOSED => Some(1),
        _ => None,
    }
}

/// The `cudaDataType`.
fn cublas_type(element: c_int) -> Option<c_int> {
    match element {
        F32 => Some(0),
        F64 => Some(1),
        F16 => Some(2),
        BF16 => Some(14),
        _ => None,
    }
}

/// The `cublasComputeType_t`. Neither allows TF32.
fn cublas_compute_type(compute: c_int) -> Option<c_int> {
    match compute {
        F32 => Some(68),
        F64 => Some(70),
        _ => None,
    }
}

#[no_mangle]
pub unsafe extern "C" fn rocblas_create_handle(out: *mut Handle) -> Status {
    // Otherwise cuBLAS may add the parts of a split product in half precision.
    const DISALLOW_REDUCED_PRECISION_REDUCTION: c_int = 16;
    with_cublas(|cublas| match (cublas.cublasCreate_v2)(out) {
        0 => (cublas.cublasSetMathMode)(*out, DISALLOW_REDUCED_PRECISION_REDUCTION),
        error => error,
    })
}

#[no_mangle]
pub unsafe extern "C" fn rocblas_destroy_handle(handle: Handle) -> Status {
    with_cublas(|cublas| (cublas.cublasDestroy_v2)(handle))
}

#[no_mangle]
pub unsafe extern "C" fn rocblas_set_stream(handle: Handle, stream: Handle) -> Status {
    with_cublas(|cublas| (cublas.cublasSetStream_v2)(handle, stream))
}

/// cuBLAS forbids atomics from the start, and the bridge offers nothing else.
#[no_mangle]
pub extern "C" fn rocblas_set_atomics_mode(_handle: Handle, mode: c_int) -> Status {
    const NOT_ALLOWED: c_int = 0;
    match mode {
        NOT_ALLOWED => SUCCESS,
        _ => NOT_IMPLEMENTED,
    }
}

#[no_mangle]
pub extern "C" fn rocblas_status_to_string(status: Status) -> *const c_char {
    let text = match status {
        SUCCESS => c"rocblas_status_success",
        INVALID_HANDLE => c"rocblas_status_invalid_handle",
        NOT_IMPLEMENTED => c"rocblas_status_not_implemented",
        MEMORY_ERROR => c"rocblas_status_memory_error",
        INTERNAL_ERROR => c"rocblas_status_internal_error",
        INVALID_VALUE => c"rocblas_status_invalid_value",
        _ => c"unknown rocblas_status",
    };
    text.as_ptr()
}

#[no_mangle]
pub unsafe extern "C" fn rocblas_get_version_string(out: *mut c_char, room: usize) -> Status {
    let version = c"cuBLAS".to_bytes_with_nul();
    if room < version.len() {
        return INVALID_VALUE;
    }
    out.copy_from(version.as_ptr().cast(), version.len());
    SUCCESS
}

/// `C` and `D` must be the same matrix, since cuBLAS has no `D`.
#[no_mangle]
#[rustfmt::skip]
pub unsafe extern "C" fn rocblas_gemm_strided_batched_ex(
    handle: Handle, a_operation: c_int, b_operation: c_int, m: c_int, n: c_int, k: c_int,
    alpha: *const c_void,
    a: *const c_void, a_type: c_int, lda: c_int, a_stride: i64,
    b: *const c_void, b_type: c_int, ldb: c_int, b_stride: i64,
    beta: *const c_void,
    c: *const c_void, c_type: c_int, ldc: c_int, c_stride: i64,
    d: *mut c_void, d_type: c_int, ldd: c_int, d_stride: i64,
    batch: c_int, compute_type: c_int, _algorithm: c_int, _solution: i32, _flags: u32,
) -> Status {
    const DEFAULT_ALGORITHM: c_int = -1;
    let in_place = (c, c_type, ldc, c_stride) == (d.cast_const(), d_type, ldd, d_stride);
    let (true, [Some(a_operation), Some(b_operation)], [Some(a_type), Some(b_type), Some(d_type)], Some(compute)) = (
        in_place,
        [a_operation, b_operation].map(cublas_operation),
        [a_type, b_type, d_type].map(cublas_type),
        cublas_compute_type(compute_type),
    ) else {
        return NOT_IMPLEMENTED;
    };
    with_cublas(|cublas| (cublas.cublasGemmStridedBatchedEx)(
        handle, a_operation, b_operation, m, n, k,
        alpha,
        a, a_type, lda, a_stride,
        b, b_type, ldb, b_stride,
        beta,
        d, d_type, ldd, d_stride,
        batch, compute, DEFAULT_ALGORITHM,
    ))
}
