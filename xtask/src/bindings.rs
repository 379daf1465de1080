//! Regenerates rocm-backend's raw bindings from the testbed's ROCm headers.

use crate::{paths, rocm_root};
use anyhow::{ensure, Context, Result};
use std::process::Command;

struct Library {
    module: &'static str,
    header: &'static str,
    /// Every one must exist in ROCm 6.2 and later, and in the NVIDIA bridge.
    functions: &'static str,
    constants: &'static str,
}

const LIBRARIES: [Library; 3] = [
    Library {
        module: "hip",
        header: "hip/hip_runtime_api.h",
        functions: "hip(Init|RuntimeGetVersion|GetDeviceCount|GetDevicePropertiesR0600|SetDevice\
            |MemGetInfo|Malloc|Free|HostMalloc|HostGetDevicePointer|Memcpy(HtoD|DtoH)Async\
            |Stream(CreateWithFlags|Synchronize)|Event(CreateWithFlags|Record|Synchronize|ElapsedTime)\
            |Module(LoadData|GetFunction|LaunchKernel)|GetErrorString|GetLastError)",
        constants: "hip(StreamNonBlocking|EventDisableTiming|HostMallocMapped)",
    },
    Library {
        module: "hiprtc",
        header: "hip/hiprtc.h",
        functions: "hiprtc((Create|Compile|Destroy)Program|Get(ProgramLog|Code)(Size)?)",
        constants: "",
    },
    Library {
        module: "rocblas",
        header: "rocblas/rocblas.h",
        functions: "rocblas_(create_handle|set_stream|set_atomics_mode|status_to_string|get_version_string\
            |gemm_strided_batched_ex)",
        constants: "",
    },
];

pub fn run() -> Result<()> {
    let include = rocm_root::Release::default()
        .ensure()?
        .path()
        .join("usr/include");
    for library in LIBRARIES {
        let file = format!("rocm-backend/src/hip/sys/{}.rs", library.module);
        let mut bindgen = Command::new("bindgen");
        bindgen
            .arg(include.join(library.header))
            .arg("-o")
            .arg(paths::checkout().join(&file));
        bindgen.args(["--dynamic-loading", "Api", "--dynamic-link-require-all"]);
        bindgen.args([
            "--no-doc-comments",
            "--no-layout-tests",
            "--no-prepend-enum-name",
        ]);
        bindgen.args([
            "--size_t-is-usize",
            "--allowlist-function",
            library.functions,
        ]);
        bindgen.args(["--allowlist-var", library.constants]);
        // After the host's own folders, so that the C library's headers are the host's.
        bindgen
            .args(["--", "-D__HIP_PLATFORM_AMD__", "-idirafter"])
            .arg(&include);
        let status = bindgen
            .status()
            .context("cannot run bindgen: `apt install bindgen libclang-dev`")?;
        ensure!(status.success(), "bindgen failed on {}", library.header);
        println!("wrote {file}");
    }
    Ok(())
}
