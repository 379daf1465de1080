//! hiprtc, over NVRTC. The two number their errors alike.

use crate::cuda::{nvrtc, Handle, Status};
use std::ffi::{c_char, c_int, CStr, CString};

const INTERNAL_ERROR: Status = 11;

macro_rules! forward {
    ($($hip:ident($($arg:ident: $type:ty),*) => $cuda:ident;)*) => {$(
        #[no_mangle]
        pub unsafe extern "C" fn $hip($($arg: $type),*) -> Status {
            nvrtc().map_or(INTERNAL_ERROR, |nvrtc| (nvrtc.$cuda)($($arg),*))
        }
    )*};
}

forward! {
    hiprtcVersion(major: *mut c_int, minor: *mut c_int) => nvrtcVersion;
    hiprtcCreateProgram(
        out: *mut Handle,
        source: *const c_char,
        name: *const c_char,
        header_count: c_int,
        headers: *const *const c_char,
        header_names: *const *const c_char
    ) => nvrtcCreateProgram;
    hiprtcGetProgramLogSize(program: Handle, out: *mut usize) => nvrtcGetProgramLogSize;
    hiprtcGetProgramLog(program: Handle, out: *mut c_char) => nvrtcGetProgramLog;
    hiprtcGetCodeSize(program: Handle, out: *mut usize) => nvrtcGetCUBINSize;
    hiprtcGetCode(program: Handle, out: *mut c_char) => nvrtcGetCUBIN;
    hiprtcDestroyProgram(program: *mut Handle) => nvrtcDestroyProgram;
}

#[no_mangle]
pub unsafe extern "C" fn hiprtcCompileProgram(
    program: Handle,
    option_count: c_int,
    options: *const *const c_char,
) -> Status {
    let Some(nvrtc) = nvrtc() else {
        return INTERNAL_ERROR;
    };
    let options: Vec<CString> = (0..option_count as isize)
        .filter_map(|i| translate(&CStr::from_ptr(*options.offset(i)).to_string_lossy()))
        // Otherwise NVRTC takes a lambda for host code, where clang lets either side call it.
        .chain(["-default-device".into()])
        .filter_map(|option| CString::new(option).ok())
        .collect();
    let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    (nvrtc.nvrtcCompileProgram)(program, pointers.len() as c_int, pointers.as_ptr())
}

/// NVRTC's form of a clang option, if it has one. The `hipcc` script does the same for nvcc.
fn translate(option: &str) -> Option<String> {
    match option.split_once('=') {
        Some(("--offload-arch" | "--gpu-architecture", arch)) => Some(format!("-arch={arch}")),
        Some(("-ffp-contract", "off")) => Some("--fmad=false".into()),
        _ => ["-I", "-D", "-U", "-std="]
            .iter()
            .any(|kept| option.starts_with(kept))
            .then(|| option.into()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn options_are_translated_kept_or_dropped() {
        let clang = "-O3 -std=c++17 -nogpuinc --offload-arch=sm_90 -DN=4 -ffp-contract=off";
        let nvrtc: Vec<_> = clang.split(' ').filter_map(super::translate).collect();
        assert_eq!(
            nvrtc,
            ["-std=c++17", "-arch=sm_90", "-DN=4", "--fmad=false"]
        );
    }
}
