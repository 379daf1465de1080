//! Regenerates rocm-backend's raw bindings from the testbed's ROCm headers.

use crate::paths;
use crate::rocm_root::{Parts, Release};
use anyhow::{ensure, Context, Result};
use std::process::Command;

struct Library {
    module: &'static str,
    header: &'static str,
    /// The testbed's release that has it, if the default one does not.
    major: Option<u32>,
    /// Every one must exist in ROCm 6.2 and later, and but for MIOpen's and RCCL's in the NVIDIA bridge.
    functions: &'static str,
    constants: &'static str,
}

const LIBRARIES: [Library; 5] = [
    Library {
        module: "hip",
        header: "hip/hip_runtime_api.h",
        major: None,
        functions: "hip(Init|RuntimeGetVersion|GetDeviceCount|GetDevicePropertiesR0600|SetDevice|DeviceCanAccessPeer\
            |MemGetInfo|Malloc|Free|HostMalloc|HostGetDevicePointer|Memcpy(HtoD|DtoH)Async\
            |Stream(CreateWithFlags|Synchronize)|Event(CreateWithFlags|Record|Synchronize|ElapsedTime)\
            |Module(LoadData|GetFunction|LaunchKernel)|GetErrorString|GetLastError)",
        constants: "hip(StreamNonBlocking|Event(DisableTiming|BlockingSync)|HostMallocMapped)",
    },
    Library {
        module: "hiprtc",
        header: "hip/hiprtc.h",
        major: None,
        functions: "hiprtc((Create|Compile|Destroy)Program|Get(ProgramLog|Code)(Size)?)",
        constants: "",
    },
    Library {
        module: "rocblas",
        header: "rocblas/rocblas.h",
        major: None,
        functions: "rocblas_(create_handle|set_stream|set_atomics_mode|status_to_string|get_version_string\
            |gemm_strided_batched_ex)",
        constants: "",
    },
    Library {
        module: "miopen",
        header: "miopen/miopen.h",
        major: Some(7),
        functions: "miopen(CreateWithStream|GetErrorString|Set4dTensorDescriptor\
            |(Create|Destroy)(Tensor|Convolution)Descriptor|InitConvolutionDescriptor\
            |SetConvolution(GroupCount|Attribute)|SetTransposeConvOutputPadding\
            |ConvolutionForward(GetSolution|Immediate))",
        constants: "",
    },
    Library {
        module: "rccl",
        header: "rccl/rccl.h",
        major: Some(7),
        functions: "nccl(Get(Version|UniqueId|ErrorString|LastError)|Group(Start|End)\
            |Comm(InitRank|Destroy|Abort|GetAsyncError)\
            |AllReduce|AllGather|ReduceScatter|Broadcast|Send|Recv)",
        constants: "",
    },
];

pub fn run() -> Result<()> {
    for library in LIBRARIES {
        let major = library.major;
        let parts = match library.module {
            "rccl" => Parts::Rccl,
            _ => Parts::Usual,
        };
        let rocm = Release { major }.ensure_at_least(parts)?;
        let include = rocm.path().join("usr/include");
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
        // MIOpen's header is not valid C.
        if library.module == "miopen" {
            bindgen.args(["-x", "c++"]);
        }
        let status = bindgen
            .status()
            .context("cannot run bindgen: `apt install bindgen libclang-dev`")?;
        ensure!(status.success(), "bindgen failed on {}", library.header);
        println!("wrote {file}");
    }
    Ok(())
}
