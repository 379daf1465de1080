//! Kernels and libraries of the caller's own.

#[path = "../../examples/custom_kernel.rs"]
mod custom_kernel;
#[path = "../../examples/hip_library.rs"]
mod hip_library;
#[path = "../../examples/rocblas.rs"]
mod rocblas;

mod cuda_source;
mod launches;

use candle_core::rocm_backend::{KernelSource, LaunchConfig, RocmSlice};
use candle_core::{DType, Device, Result, Storage, Tensor, WithDType};

fn blocks(count: u32, threads: u32) -> LaunchConfig {
    LaunchConfig {
        grid_dim: (count, 1, 1),
        block_dim: (threads, 1, 1),
        shared_mem_bytes: 0,
    }
}

fn with_slice<T: WithDType, R>(
    tensor: &Tensor,
    body: impl FnOnce(RocmSlice<T>) -> Result<R>,
) -> Result<R> {
    match &*tensor.storage_and_layout().0 {
        Storage::Rocm(storage) => body(storage.as_rocm_slice()?),
        _ => unreachable!(),
    }
}

/// Runs `kernel(T *data)` in one block.
fn run_on<T: WithDType>(data: &Tensor, source: KernelSource, threads: u32) -> Result<()> {
    let func = data
        .device()
        .as_rocm_device()?
        .get_or_load_custom_func("kernel", "test", source)?;
    // SAFETY: the tests' kernels keep to their tensors.
    with_slice::<T, _>(data, |slice| unsafe {
        func.builder().arg(slice).launch(blocks(1, threads))
    })
}

#[test]
fn the_custom_kernel_example() -> Result<()> {
    custom_kernel::main()
}

#[test]
fn the_hip_library_example() -> anyhow::Result<()> {
    hip_library::main()
}

#[test]
fn the_rocblas_example_runs_or_says_that_rocblas_cannot() -> Result<()> {
    let device = Device::best_rocm()?;
    let target = device.as_rocm_device()?.arch();
    if rocm_backend::survey::rocblas_serves(target) {
        return rocblas::main();
    }
    let message = rocblas::main().unwrap_err().to_string();
    assert!(
        message.contains(&format!("no kernels for {target}")),
        "{message}"
    );
    Ok(())
}

#[test]
fn a_type_that_is_only_stored_is_sliced_as_bytes() -> Result<()> {
    let packed = Tensor::from_raw_buffer(&[1, 2, 3], DType::F4, &[6], &Device::new_rocm(0)?)?;
    assert_eq!(with_slice::<u8, _>(&packed, |slice| Ok(slice.len()))?, 3);
    assert!(with_slice::<candle_core::F4, _>(&packed, |_| Ok(())).is_err());
    Ok(())
}
