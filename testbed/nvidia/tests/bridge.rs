//! The bridge alone, on an NVIDIA GPU. If this fails, the fault is not in the backend.

use nvidia_bridge::{hip::*, hiprtc::*, properties::*, rocblas::*};
use std::ffi::{c_void, CStr, CString};
use std::ptr::{self, null_mut};

type Handle = *mut c_void;

#[track_caller]
fn ok(status: i32) {
    assert_eq!(status, 0);
}

unsafe fn upload(values: &[f32]) -> Handle {
    let (mut memory, bytes) = (null_mut(), size_of_val(values));
    ok(hipMalloc(&mut memory, bytes));
    ok(hipMemcpyHtoDAsync(
        memory,
        values.as_ptr().cast(),
        bytes,
        null_mut(),
    ));
    ok(hipStreamSynchronize(null_mut()));
    memory
}

unsafe fn download(memory: Handle, count: usize) -> Vec<f32> {
    let mut values = vec![0f32; count];
    ok(hipMemcpyDtoHAsync(
        values.as_mut_ptr().cast(),
        memory,
        count * 4,
        null_mut(),
    ));
    ok(hipStreamSynchronize(null_mut()));
    values
}

unsafe fn compile(source: &CStr) -> Vec<u8> {
    let mut properties: DeviceProperties = std::mem::zeroed();
    ok(hipGetDevicePropertiesR0600(&mut properties, 0));
    let arch = CStr::from_bytes_until_nul(&properties.gcn_arch_name).unwrap();
    let arch = CString::new(format!("--offload-arch={}", arch.to_string_lossy())).unwrap();
    let options = [c"-O3".as_ptr(), c"-nogpuinc".as_ptr(), arch.as_ptr()];

    let (mut program, mut size) = (null_mut(), 0);
    let (source, name) = (source.as_ptr(), c"test.hip".as_ptr());
    ok(hiprtcCreateProgram(
        &mut program,
        source,
        name,
        0,
        ptr::null(),
        ptr::null(),
    ));
    ok(hiprtcCompileProgram(program, 3, options.as_ptr()));
    ok(hiprtcGetCodeSize(program, &mut size));
    let mut code = vec![0u8; size];
    ok(hiprtcGetCode(program, code.as_mut_ptr().cast()));
    ok(hiprtcDestroyProgram(&mut program));
    code
}

#[test]
fn compiled_kernel_runs_within_amd_limits() {
    let source = c"extern \"C\" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }";
    // SAFETY: every pointer is to a live local, or to device memory of the size used.
    unsafe {
        let (mut module, mut kernel) = (null_mut(), null_mut());
        ok(hipModuleLoadData(
            &mut module,
            compile(source).as_ptr().cast(),
        ));
        ok(hipModuleGetFunction(&mut kernel, module, c"twice".as_ptr()));
        let mut memory = upload(&[1., 2., 3.]);
        let arguments: *mut Handle = &mut (&raw mut memory).cast();
        let launch = |blocks, shared| {
            let none = null_mut();
            hipModuleLaunchKernel(
                kernel,
                blocks,
                1,
                1,
                3,
                1,
                1,
                shared,
                none,
                arguments,
                null_mut(),
            )
        };
        ok(launch(1, 64 << 10));
        assert_ne!(launch(1, 65 << 10), 0);
        assert_ne!(launch(i32::MAX as u32, 0), 0);
        assert_ne!(hipGetLastError(), 0);
        ok(hipGetLastError());
        assert_eq!(download(memory, 3), [2., 4., 6.]);
    }
}

#[test]
#[rustfmt::skip]
fn f32_products_keep_every_bit() {
    // Large enough for the matrix units, whose TF32 would round the value to one.
    const N: i32 = 256;
    let value = 1. + f32::EPSILON;
    let identity: Vec<_> = (0..N * N).map(|i| f32::from(i / N == i % N)).collect();
    let filled = vec![value; identity.len()];
    // SAFETY: the three matrices are N by N, and the scalars are live locals.
    unsafe {
        let (a, b, c) = (upload(&filled), upload(&identity), upload(&identity));
        let (mut handle, one, zero) = (null_mut(), 1f32, 0f32);
        ok(rocblas_create_handle(&mut handle));
        ok(rocblas_gemm_strided_batched_ex(
            handle, PLAIN, TRANSPOSED, N, N, N, (&raw const one).cast(),
            a, F32, N, 0, b, F32, N, 0, (&raw const zero).cast(),
            c, F32, N, 0, c, F32, N, 0, 1, F32, 0, 0, 0,
        ));
        assert!(download(c, filled.len()) == filled);
        ok(rocblas_destroy_handle(handle));
    }
}
