//! The HIP runtime, over the CUDA driver.

use crate::context::{self, check, on_device, with_driver, INVALID_CONFIGURATION, SUCCESS};
use crate::cuda::{driver, Driver, Handle, Status};
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr;

/// 6.4.0, to agree with the file name `libamdhip64.so.6`.
const HIP_VERSION: c_int = 60_400_000;

/// Exports HIP functions that differ from the driver's in name only.
macro_rules! forward {
    ($($hip:ident($($arg:ident: $type:ty),*) => $cuda:ident;)*) => {$(
        #[no_mangle]
        pub unsafe extern "C" fn $hip($($arg: $type),*) -> Status {
            on_device(|cuda| (cuda.$cuda)($($arg),*))
        }
    )*};
}

forward! {
    hipMemGetInfo(free: *mut usize, total: *mut usize) => cuMemGetInfo_v2;
    hipFree(memory: Handle) => cuMemFree_v2;
    hipHostFree(memory: Handle) => cuMemFreeHost;
    hipHostGetDevicePointer(out: *mut Handle, host: Handle, flags: c_uint)
        => cuMemHostGetDevicePointer_v2;
    hipMemcpyHtoDAsync(to: Handle, from: *const c_void, bytes: usize, stream: Handle)
        => cuMemcpyHtoDAsync_v2;
    hipMemcpyDtoHAsync(to: Handle, from: Handle, bytes: usize, stream: Handle)
        => cuMemcpyDtoHAsync_v2;
    hipStreamCreateWithFlags(out: *mut Handle, flags: c_uint) => cuStreamCreate;
    hipStreamDestroy(stream: Handle) => cuStreamDestroy_v2;
    hipStreamSynchronize(stream: Handle) => cuStreamSynchronize;
    hipEventRecord(event: Handle, stream: Handle) => cuEventRecord;
    hipEventSynchronize(event: Handle) => cuEventSynchronize;
    hipEventElapsedTime(millis: *mut f32, start: Handle, end: Handle) => cuEventElapsedTime_v2;
    hipEventDestroy(event: Handle) => cuEventDestroy_v2;
    hipModuleLoadData(out: *mut Handle, image: *const c_void) => cuModuleLoadData;
    hipModuleUnload(module: Handle) => cuModuleUnload;
    hipModuleGetFunction(out: *mut Handle, module: Handle, name: *const c_char)
        => cuModuleGetFunction;
}

#[no_mangle]
pub extern "C" fn hipInit(_flags: c_uint) -> Status {
    with_driver(|_| Ok(()))
}

#[no_mangle]
pub unsafe extern "C" fn hipRuntimeGetVersion(out: *mut c_int) -> Status {
    out.write(HIP_VERSION);
    SUCCESS
}

#[no_mangle]
pub unsafe extern "C" fn hipGetDeviceCount(out: *mut c_int) -> Status {
    out.write(0);
    with_driver(|cuda| check((cuda.cuDeviceGetCount)(out)))
}

#[no_mangle]
pub extern "C" fn hipSetDevice(ordinal: c_int) -> Status {
    context::select(ordinal)
}

#[no_mangle]
pub unsafe extern "C" fn hipGetDevice(out: *mut c_int) -> Status {
    out.write(context::current_device());
    SUCCESS
}

/// The bridge never gives one GPU another's memory.
#[no_mangle]
pub unsafe extern "C" fn hipDeviceCanAccessPeer(out: *mut c_int, _: c_int, _: c_int) -> Status {
    out.write(0);
    SUCCESS
}

#[no_mangle]
pub unsafe extern "C" fn hipMalloc(out: *mut Handle, bytes: usize) -> Status {
    if bytes == 0 {
        // HIP answers with a null pointer, where CUDA refuses.
        out.write(ptr::null_mut());
        return SUCCESS;
    }
    on_device(|cuda| (cuda.cuMemAlloc_v2)(out, bytes))
}

#[no_mangle]
pub unsafe extern "C" fn hipHostMalloc(out: *mut Handle, bytes: usize, _flags: c_uint) -> Status {
    // HIP's pinned memory is both, whatever the flags say.
    const PORTABLE_AND_MAPPED: c_uint = 3;
    on_device(|cuda| (cuda.cuMemHostAlloc)(out, bytes, PORTABLE_AND_MAPPED))
}

#[no_mangle]
pub unsafe extern "C" fn hipEventCreateWithFlags(out: *mut Handle, flags: c_uint) -> Status {
    // Blocking waits and no timing. HIP's other flags choose AMD's cache flushes.
    const SHARED_FLAGS: c_uint = 3;
    on_device(|cuda| (cuda.cuEventCreate)(out, flags & SHARED_FLAGS))
}

#[no_mangle]
pub unsafe extern "C" fn hipModuleLaunchKernel(
    function: Handle,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared_bytes: c_uint,
    stream: Handle,
    arguments: *mut Handle,
    extra: *mut Handle,
) -> Status {
    const AMD_SHARED_BYTES: c_uint = 64 << 10;
    const CUDA_DEFAULT_SHARED_BYTES: c_uint = 48 << 10;
    const MAX_DYNAMIC_SHARED_SIZE: c_int = 8;
    on_device(|cuda| {
        // What an AMD GPU would refuse must not pass here.
        let threads_fit = [(grid_x, block_x), (grid_y, block_y), (grid_z, block_z)]
            .iter()
            .all(|&(blocks, threads)| blocks.checked_mul(threads).is_some());
        if !threads_fit || shared_bytes > AMD_SHARED_BYTES {
            return INVALID_CONFIGURATION;
        }
        if shared_bytes > CUDA_DEFAULT_SHARED_BYTES {
            // If this fails, so does the launch.
            (cuda.cuFuncSetAttribute)(function, MAX_DYNAMIC_SHARED_SIZE, shared_bytes as c_int);
        }
        (cuda.cuLaunchKernel)(
            function,
            grid_x,
            grid_y,
            grid_z,
            block_x,
            block_y,
            block_z,
            shared_bytes,
            stream,
            arguments,
            extra,
        )
    })
}

#[no_mangle]
pub extern "C" fn hipGetLastError() -> Status {
    context::take_last_error()
}

type Describe = unsafe extern "C" fn(Status, *mut *const c_char) -> Status;

fn describe(status: Status, how: fn(&Driver) -> Describe) -> *const c_char {
    let Some(cuda) = driver() else {
        return c"the NVIDIA driver is not installed".as_ptr();
    };
    if status == INVALID_CONFIGURATION {
        return c"the launch exceeds an AMD GPU's limits".as_ptr();
    }
    let mut text = ptr::null();
    // SAFETY: the driver stores a pointer to a static string in a local.
    match unsafe { how(cuda)(status, &mut text) } {
        SUCCESS => text,
        _ => c"unknown error".as_ptr(),
    }
}

#[no_mangle]
pub extern "C" fn hipGetErrorName(status: Status) -> *const c_char {
    describe(status, |cuda| cuda.cuGetErrorName)
}

#[no_mangle]
pub extern "C" fn hipGetErrorString(status: Status) -> *const c_char {
    describe(status, |cuda| cuda.cuGetErrorString)
}
