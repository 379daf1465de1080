//! The bindings against the installed headers, which may be of another release than made them.

use super::{hip, hiprtc, rocblas};
use std::mem::offset_of;
use std::process::Command;
use std::{env, fs};

macro_rules! constants {
    ($module:ident: $($name:ident)*) => { [$(format!("{} == {}", stringify!($name), $module::$name)),*] };
}

macro_rules! fields {
    ($($name:ident)*) => {
        [$(format!("offsetof(hipDeviceProp_tR0600, {}) == {}", stringify!($name), offset_of!(hip::hipDeviceProp_tR0600, $name))),*]
    };
}

/// How the ABI passes a type: `p` for a pointer, and otherwise by its size.
trait Passed {
    const CLASS: char;
}
impl<T> Passed for *mut T {
    const CLASS: char = 'p';
}
impl<T> Passed for *const T {
    const CLASS: char = 'p';
}
impl Passed for i32 {
    const CLASS: char = '4';
}
impl Passed for u32 {
    const CLASS: char = '4';
}
impl Passed for i64 {
    const CLASS: char = '8';
}
impl Passed for usize {
    const CLASS: char = '8';
}

trait Signature {
    fn classes() -> String;
}

macro_rules! signatures {
    ($($first:ident $($rest:ident)*)?) => {
        impl<Returned: Passed, $($first: Passed, $($rest: Passed),*)?> Signature
            for unsafe extern "C" fn($($first, $($rest),*)?) -> Returned
        {
            fn classes() -> String {
                [Returned::CLASS, $($first::CLASS, $($rest::CLASS),*)?].iter().collect()
            }
        }
        $(signatures!($($rest)*);)?
    };
}
signatures!(A B C D E F G H I J K L M N O P Q R S T U V W X Y Z A2 B2 C2);

fn classes<Api, F: Signature>(_: fn(&Api) -> &F) -> String {
    F::classes()
}

/// Also checks that the list has every function of the bindings.
macro_rules! functions {
    ($module:ident: $($name:ident)*) => {{
        let all = [$(format!("same({}, {:?})", stringify!($name), classes(|api: &$module::Api| &api.$name))),*];
        assert_eq!(size_of::<$module::Api>(), (all.len() + 1) * size_of::<usize>());
        all
    }};
}

const PREAMBLE: &str = r#"
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include <cstddef>
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#include <rocblas/rocblas.h>
template <class T> constexpr char kind = __is_pointer(T) ? 'p' : '0' + sizeof(T);
template <class R, class... A> constexpr bool same(R (*)(A...), const char *kinds) {
  return *kinds++ == kind<R> && ((*kinds++ == kind<A>) && ...) && !*kinds;
}

"#;

fn compile(claims: &[String]) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("bindings.cpp");
    let asserts: String = claims
        .iter()
        .map(|claim| format!("static_assert({claim});\n"))
        .collect();
    fs::write(&file, format!("{PREAMBLE}{asserts}")).unwrap();
    let output = Command::new(env::var_os("HIPCC").unwrap_or("hipcc".into()))
        .args([
            "-std=c++17",
            "-fsyntax-only",
            "--cuda-host-only",
            &format!("--offload-arch={}", crate::arch::FOREIGN_TARGET),
        ])
        .arg(file)
        .output()
        .expect("hipcc, on PATH or in HIPCC");
    output
        .status
        .success()
        .then_some(())
        .ok_or(String::from_utf8_lossy(&output.stderr).into())
}

#[test]
fn the_installed_headers_agree() {
    let size = size_of::<hip::hipDeviceProp_tR0600>();
    let claims = [
        &[format!("sizeof(hipDeviceProp_tR0600) == {size}")][..],
        &fields!(name gcnArchName warpSize multiProcessorCount totalGlobalMem integrated),
        &constants!(hip: hipSuccess hipErrorOutOfMemory hipStreamNonBlocking hipEventDisableTiming
            hipEventBlockingSync hipHostMallocMapped),
        &constants!(hiprtc: HIPRTC_SUCCESS),
        &constants!(rocblas: rocblas_status_success rocblas_operation_none rocblas_operation_transpose
            rocblas_datatype_f16_r rocblas_datatype_bf16_r rocblas_datatype_f32_r rocblas_datatype_f64_r
            rocblas_gemm_algo_standard rocblas_atomics_not_allowed),
        &functions!(hip: hipInit hipRuntimeGetVersion hipGetDeviceCount hipGetDevicePropertiesR0600 hipSetDevice
            hipMemGetInfo hipMalloc hipFree hipHostMalloc hipHostGetDevicePointer hipMemcpyHtoDAsync
            hipMemcpyDtoHAsync hipStreamCreateWithFlags hipStreamSynchronize hipEventCreateWithFlags
            hipEventRecord hipEventSynchronize hipEventElapsedTime hipModuleLoadData hipModuleGetFunction
            hipModuleLaunchKernel hipGetErrorString hipGetLastError hipDeviceCanAccessPeer),
        &functions!(hiprtc: hiprtcCreateProgram hiprtcCompileProgram hiprtcDestroyProgram hiprtcGetProgramLog
            hiprtcGetProgramLogSize hiprtcGetCode hiprtcGetCodeSize),
        &functions!(rocblas: rocblas_create_handle rocblas_set_stream rocblas_status_to_string
            rocblas_set_atomics_mode rocblas_get_version_string rocblas_gemm_strided_batched_ex),
    ];
    compile(&claims.concat()).unwrap_or_else(|log| panic!("{log}"));

    let wrong = compile(&[r#"same(hipSetDevice, "48")"#.into()]).unwrap_err();
    assert!(wrong.contains("static assertion failed"), "{wrong}");
}
