//! NVIDIA's libraries, each loaded on first use.

use libloading::Library;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

pub type Status = c_int;
pub type Handle = *mut c_void;

/// Declares a table of functions, and a getter that is `None` if the library is not installed.
macro_rules! library {
    ($table:ident, $getter:ident, $files:expr, { $($name:ident($($arg:ty),*);)* }) => {
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($arg),*) -> Status,)*
            _library: Library,
        }

        #[inline]
        pub fn $getter() -> Option<&'static $table> {
            fn load() -> Result<$table, String> {
                let library = open(&$files)?;
                Ok($table {
                    // SAFETY: the signatures are those of NVIDIA's headers, and the table
                    // keeps the library loaded.
                    $($name: *unsafe { library.get(concat!(stringify!($name), "\0").as_bytes()) }
                        .map_err(|error| error.to_string())?,)*
                    _library: library,
                })
            }
            static TABLE: OnceLock<Option<$table>> = OnceLock::new();
            // A status code cannot carry the cause, so it is printed.
            TABLE
                .get_or_init(|| load().inspect_err(|cause| eprintln!("NVIDIA bridge: {cause}")).ok())
                .as_ref()
        }
    };
}

fn open(files: &[&str]) -> Result<Library, String> {
    let mut causes = Vec::new();
    for file in files {
        // SAFETY: NVIDIA's libraries may be loaded at any time, from any thread.
        match unsafe { Library::new(file) } {
            Ok(library) => return Ok(library),
            Err(error) => causes.push(error.to_string()),
        }
    }
    Err(causes.join("; "))
}

library!(Driver, driver, ["libcuda.so.1"], {
    cuInit(c_uint);
    cuGetErrorName(Status, *mut *const c_char);
    cuGetErrorString(Status, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    cuDeviceTotalMem_v2(*mut usize, c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuCtxSetCurrent(Handle);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut Handle, usize);
    cuMemFree_v2(Handle);
    cuMemHostAlloc(*mut Handle, usize, c_uint);
    cuMemFreeHost(Handle);
    cuMemHostGetDevicePointer_v2(*mut Handle, Handle, c_uint);
    cuMemcpyHtoDAsync_v2(Handle, *const c_void, usize, Handle);
    cuMemcpyDtoHAsync_v2(Handle, Handle, usize, Handle);
    cuStreamCreate(*mut Handle, c_uint);
    cuStreamDestroy_v2(Handle);
    cuStreamSynchronize(Handle);
    cuEventCreate(*mut Handle, c_uint);
    cuEventRecord(Handle, Handle);
    cuEventSynchronize(Handle);
    cuEventElapsedTime_v2(*mut f32, Handle, Handle);
    cuEventDestroy_v2(Handle);
    cuModuleLoadData(*mut Handle, *const c_void);
    cuModuleUnload(Handle);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuFuncSetAttribute(Handle, c_int, c_int);
    cuLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *mut Handle,
        *mut Handle
    );
});

library!(Nvrtc, nvrtc, ["libnvrtc.so.13", "libnvrtc.so.12"], {
    nvrtcVersion(*mut c_int, *mut c_int);
    nvrtcCreateProgram(
        *mut Handle, *const c_char, *const c_char, c_int, *const *const c_char,
        *const *const c_char
    );
    nvrtcCompileProgram(Handle, c_int, *const *const c_char);
    nvrtcGetProgramLogSize(Handle, *mut usize);
    nvrtcGetProgramLog(Handle, *mut c_char);
    nvrtcGetCUBINSize(Handle, *mut usize);
    nvrtcGetCUBIN(Handle, *mut c_char);
    nvrtcDestroyProgram(*mut Handle);
});

library!(Cublas, cublas, ["libcublas.so.13", "libcublas.so.12"], {
    cublasCreate_v2(*mut Handle);
    cublasDestroy_v2(Handle);
    cublasSetStream_v2(Handle, Handle);
    cublasSetMathMode(Handle, c_int);
    cublasGemmStridedBatchedEx(
        Handle, c_int, c_int, c_int, c_int, c_int, *const c_void,
        *const c_void, c_int, c_int, i64,
        *const c_void, c_int, c_int, i64,
        *const c_void,
        *mut c_void, c_int, c_int, i64,
        c_int, c_int, c_int
    );
});
