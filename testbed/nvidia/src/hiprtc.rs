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
    hiprtcGetProgramLogSize(program: Handle, out: *mut usize) => nvrtcGetProgramLogSize;
    hiprtcGetProgramLog(program: Handle, out: *mut c_char) => nvrtcGetProgramLog;
    hiprtcGetCodeSize(program: Handle, out: *mut usize) => nvrtcGetCUBINSize;
    hiprtcGetCode(program: Handle, out: *mut c_char) => nvrtcGetCUBIN;
    hiprtcDestroyProgram(program: *mut Handle) => nvrtcDestroyProgram;
}

#[no_mangle]
pub unsafe extern "C" fn hiprtcCreateProgram(
    out: *mut Handle,
    source: *const c_char,
    name: *const c_char,
    header_count: c_int,
    headers: *const *const c_char,
    header_names: *const *const c_char,
) -> Status {
    let source = CString::new(with_nvidia_isa(&CStr::from_ptr(source).to_string_lossy()));
    let (Some(nvrtc), Ok(source)) = (nvrtc(), source) else {
        return INTERNAL_ERROR;
    };
    (nvrtc.nvrtcCreateProgram)(
        out,
        source.as_ptr(),
        name,
        header_count,
        headers,
        header_names,
    )
}

/// Puts the files of `isa` in place of AMD's, and sets the launch bounds, as `hipcc` does.
fn with_nvidia_isa(source: &str) -> String {
    macro_rules! files {
        ($($file:literal),*) => {
            [$((concat!("1 \"prelude/isa/", $file), include_str!(concat!("../isa/", $file)))),*]
        };
    }
    const LINE: &str = "\n#line ";
    let files = files!(
        "dot_bytes.h",
        "intrinsics.h",
        "load_once.h",
        "look_up.h",
        "matrix_cores.h",
        "scale_bytes.h",
        "tile_chain.h",
        "vector_tile.h"
    );
    let parts = source.split(LINE).map(|part| {
        let own = files.iter().find(|(start, _)| part.starts_with(start));
        own.map_or(part.into(), |(start, text)| format!("{start}\"\n{text}"))
    });
    let has_linears = source.contains("#line 1 \"generated/linears.h\"");
    let bounds = if has_linears {
        "#define TWO_BLOCKS\n"
    } else {
        ""
    };
    format!("{bounds}{}", Vec::from_iter(parts).join(LINE))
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
    fn every_file_of_amds_instructions_is_replaced() {
        let folder = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../candle-kernels/hip/prelude/isa"
        );
        for file in std::fs::read_dir(folder).unwrap() {
            let name = file.unwrap().file_name().into_string().unwrap();
            let source = format!("\n#line 1 \"prelude/isa/{name}\"\nAMD'S OWN\n");
            assert!(
                !super::with_nvidia_isa(&source).contains("AMD'S OWN"),
                "{name}"
            );
        }
    }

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
