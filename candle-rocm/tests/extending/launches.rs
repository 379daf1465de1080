//! Launches of custom kernels: their order among Candle's ops, and their errors.

use crate::{blocks, run_on, with_slice};
use candle_core::rocm_backend::{KernelSource, LaunchConfig};
use candle_core::{DType, Device, Result, Tensor};

fn assert_error<T>(result: Result<T>, says: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(says), "{message}");
}

fn adding(amount: &str) -> KernelSource<'_> {
    let text = r#"#include <hip/hip_runtime.h>
        #include "amount.h"
        extern "C" __global__ void kernel(float *x) { x[threadIdx.x] += AMOUNT; }"#;
    KernelSource::hip(text).header("amount.h", format!("#define AMOUNT {amount}"))
}

/// The two sources have one name and one text, and differ in a header.
#[test]
fn kernels_keep_their_place_among_pending_ops() -> Result<()> {
    let x = Tensor::new(&[2f32, 3.], &Device::new_rocm(0)?)?.sqr()?;
    let before = std::thread::scope(|scope| scope.spawn(|| x.neg()).join()).unwrap()?;
    run_on::<f32>(&x, adding("1"), 2)?;
    let between = x.neg()?;
    run_on::<f32>(&x, adding("10"), 2)?;
    assert_eq!(
        Tensor::cat(&[before, between, x], 0)?.to_vec1::<f32>()?,
        [-4., -9., -5., -10., 15., 20.]
    );
    Ok(())
}

#[test]
fn grids_structs_and_shared_memory() -> Result<()> {
    let source = r#"struct Line { int slope; short offset, unused; int last; };
        extern "C" __global__ void kernel(unsigned *out, bool twice, Line line) {
            extern __shared__ unsigned staged[];
            unsigned t = threadIdx.z * blockDim.y + threadIdx.y, at = blockIdx.y * 4 + t;
            staged[t] = at * line.slope + line.offset + line.last;
            __syncthreads();
            out[at] = staged[3 - t] << twice;
        }"#;
    let device = Device::new_rocm(0)?;
    let func = device
        .as_rocm_device()?
        .get_or_load_custom_func("kernel", "line", source)?;
    let out = Tensor::zeros(8, DType::U32, &device)?;
    with_slice::<u32, _>(&out, |out| {
        let mut launch = func.builder();
        launch
            .arg(out)
            .arg(true)
            .arg_bytes(&[10u32, 1, 100].map(u32::to_le_bytes).concat());
        let config = LaunchConfig {
            grid_dim: (1, 2, 1),
            block_dim: (1, 2, 2),
            shared_mem_bytes: 16,
        };
        // SAFETY: eight threads write eight elements, and an empty grid none.
        unsafe {
            launch
                .launch(config)
                .and_then(|()| launch.launch(blocks(0, 1)))
        }
    })?;
    assert_eq!(
        out.to_vec1::<u32>()?,
        [262, 242, 222, 202, 342, 322, 302, 282]
    );
    Ok(())
}

#[test]
fn mistakes_are_errors_that_name_them() -> Result<()> {
    let device = Device::new_rocm(0)?;
    let (gpu, x) = (device.as_rocm_device()?, Tensor::new(&[1f32], &device)?);
    assert_error(
        gpu.get_or_load_custom_func("kernel", "broken.hip", "\nnonsense"),
        "broken.hip:2",
    );
    assert_error(
        gpu.get_or_load_custom_func("kernel", "nul", "\0"),
        "nul byte",
    );
    assert_error(
        gpu.get_or_load_custom_func("colonel", "test", adding("1")),
        r#"`colonel` among ["kernel"]"#,
    );
    assert_error(
        run_on::<f32>(&x, adding("1").header("../up.h", ""), 1),
        "../up.h",
    );
    assert_error(
        with_slice::<u32, _>(&x, |_| Ok(())),
        "expected: U32, got: F32",
    );
    assert_error(with_slice::<f32, _>(&x, |x| x.slice(..2).map(drop)), "0..2");

    let func = gpu.get_or_load_custom_func("kernel", "test", adding("1"))?;
    // SAFETY: none of these is started.
    unsafe {
        assert_error(
            func.builder().launch(blocks(1, 1)),
            "takes 1 arguments, but got 0",
        );
        assert_error(
            func.builder().arg(1f32).launch(blocks(1, 1)),
            "argument 1 has 4 bytes, but the parameter has 8",
        );
    }
    assert_error(run_on::<f32>(&x, adding("1"), 2048), "2048");
    let unwritten = x
        .broadcast_as((1 << 24, 1 << 24))
        .and_then(|huge| huge.sin());
    assert_error(
        unwritten.and_then(|huge| run_on::<f32>(&huge, adding("1"), 1)),
        "out of GPU memory",
    );

    run_on::<f32>(&x, adding("1"), 1)?;
    assert_eq!(x.to_vec1::<f32>()?, [2.]);
    Ok(())
}
