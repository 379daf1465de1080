//! Machines and failures that only the simulator can arrange. Each test runs in a process of its own.

mod errors;
mod exit;
mod failures;
mod generated;
mod gguf;
mod gpus;
mod memory;
mod miopen;
mod plans;
mod rocblas;
mod stale_memory;
mod threads;
mod tuning;
mod worker;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use std::path::PathBuf;
use std::process::Command;
use std::{env, thread};

const MARKER: &str = "ROCM_SETUPS_CHILD";

fn is_child() -> bool {
    env::var_os(MARKER).is_some()
}

fn testbed_library(name: &str) -> PathBuf {
    let root = PathBuf::from(env::var_os("CANDLE_SIM_ROOT").unwrap());
    root.join("usr/lib/x86_64-linux-gnu").join(name)
}

/// Starts the calling test again with these variables; there, this runs `body` and exits. Checks
/// the child's status, and that its standard error, which it returns, holds `says`.
fn in_child(
    variables: &[(&str, &str)],
    status: i32,
    says: &str,
    body: impl FnOnce() -> Result<()>,
) -> String {
    assert!(
        env::var_os("CANDLE_SIM_ROOT").is_some(),
        "run this under `cargo xtask sim --`"
    );
    if is_child() {
        body().unwrap();
        std::process::exit(0);
    }
    let output = Command::new(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(MARKER, "1")
        .env_remove("CANDLE_ROCM_BLAS")
        .env_remove("CANDLE_ROCM_MIOPEN")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(
        output.status.code(),
        Some(status),
        "{variables:?}: {stderr}"
    );
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"));
    assert!(
        stderr.contains(says),
        "{variables:?}: no {says:?} in {stderr}"
    );
    stderr.into()
}

/// Of small whole numbers, so that only rounding to whole numbers is needed: RDNA3's matrix
/// instructions are a little off even on those.
fn assert_right_product(device: &Device, size: usize, dtype: DType) -> Result<()> {
    let values = (0..size * size).map(|index| (index * index % 7) as f32 - 3.0);
    let matrix = Tensor::from_iter(values, &Device::Cpu)?.reshape((size, size))?;
    let on_gpu = matrix.to_dtype(dtype)?.to_device(device)?;
    let product = on_gpu.matmul(&on_gpu)?.to_device(&Device::Cpu)?;
    assert_eq!(
        product.to_dtype(DType::F32)?.round()?.to_vec2::<f32>()?,
        matrix.matmul(&matrix)?.to_vec2::<f32>()?
    );
    Ok(())
}

fn assert_error<T>(result: candle_core::Result<T>, says: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(says), "{message}");
}

fn zeros(mebibytes: usize, device: &Device) -> candle_core::Result<Tensor> {
    let tensor = Tensor::zeros((mebibytes << 20) / 4, DType::F32, device)?;
    device.synchronize().map(|()| tensor)
}

const MIB: usize = 1 << 20;

/// Runs `body` in a process of its own, on a GPU of 64 MiB with the caching allocator.
fn on_a_small_gpu(body: impl FnOnce(&Device) -> Result<()>) {
    let machine = [
        ("CANDLE_SIM_VRAM", "64"),
        ("CANDLE_SIM_NO_CHECKS", "1"),
        ("CANDLE_ROCM_ALLOCATOR", "caching"),
    ];
    in_child(&machine, 0, "", || body(&Device::new_rocm(0)?));
}

fn on_thread<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(body).join().unwrap())
}

fn read(tensor: &Tensor) -> candle_core::Result<Vec<f32>> {
    let on_cpu = tensor.to_device(&Device::Cpu)?;
    on_cpu.to_dtype(DType::F32)?.flatten_all()?.to_vec1()
}

/// Takes memory, without the time that filling it would.
fn hog(bytes: usize, device: &Device) -> candle_core::Result<Tensor> {
    // SAFETY: the tests read only the elements that are set here.
    let tensor = unsafe { Tensor::empty(bytes, DType::U8, device)? };
    tensor.narrow(0, 0, 4)?.zero_set().map(|()| tensor)
}

fn resident_kib() -> Result<usize> {
    // SAFETY: it only returns free memory to the system, of which each thread keeps its own.
    unsafe { libc::malloc_trim(0) };
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"));
    Ok(line.unwrap().trim_end_matches("kB").trim().parse()?)
}
