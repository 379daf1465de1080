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
use rocm_backend::probe;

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
    if probe::rocblas_serves(&probe::gpus()?[probe::best_ordinal()?]) {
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

/// Runs again in a process that keeps a trace.
#[test]
fn any_kernel_name_leaves_the_trace_valid() -> anyhow::Result<()> {
    const NAME: &str = "nai\u{308}ve";
    if std::env::var_os("CANDLE_ROCM_TRACE").is_some() {
        let device = Device::new_rocm(0)?;
        let source = format!(r#"extern "C" __global__ void {NAME}() {{}}"#);
        let func = device
            .as_rocm_device()?
            .get_or_load_custom_func(NAME, "test", &*source)?;
        // SAFETY: the kernel does nothing.
        unsafe { func.builder().launch(blocks(1, 1))? };
        return Ok(device.synchronize()?);
    }
    let trace = tempfile::NamedTempFile::new()?;
    let mut again = std::process::Command::new(std::env::current_exe()?);
    let output = again
        .arg("any_kernel_name")
        .env("CANDLE_ROCM_TRACE", trace.path())
        .output()?;
    assert!(output.status.success(), "{output:?}");
    let events: Vec<serde_json::Value> = serde_json::from_reader(trace)?;
    assert!(events.iter().any(|event| event["name"] == NAME));
    Ok(())
}

/// With real 16-bit registers, LLVM 21 writes one half of a register here while it loads the other.
#[test]
fn a_callers_kernel_is_free_of_the_16_bit_load_hazard() -> Result<()> {
    let source = r#"extern "C" __global__ void kernel(unsigned char *x) {
        unsigned char a = x[threadIdx.x], b = x[threadIdx.x + 64], c = x[threadIdx.x + 128];
        unsigned short mixed = (unsigned short)(a * 3 + 1) >> 1;
        x[threadIdx.x] = (unsigned char)(mixed < b ? c : (unsigned char)(mixed + c));
    }"#;
    let data = Tensor::from_vec(
        [[9u8; 64], [2; 64], [5; 64]].concat(),
        192,
        &Device::new_rocm(0)?,
    )?;
    run_on::<u8>(&data, KernelSource::hip(source), 64)?;
    assert_eq!(data.to_vec1::<u8>()?[..64], [19; 64]);
    Ok(())
}
