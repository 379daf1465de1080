//! Tries one GPU in a child process, which an abort or a hang takes alone.

use crate::child::{self, Line};
use anyhow::{ensure, Result};
use candle_core::{DType, Device, Tensor};
use rocm_backend::probe::{self, Problem};
use rocm_backend::GpuInfo;
use std::time::Duration;

/// What the child prints as it passes each step.
const RAN_A_KERNEL: &str = "ran a kernel";
const USED_ROCBLAS: &str = "used rocBLAS";
const FINISHED: &str = "finished";

#[derive(clap::Args)]
pub struct Options {
    ordinal: usize,
}

pub struct Trial {
    pub usable: bool,
    pub rocblas: bool,
    pub problem: Option<Problem>,
}

/// The parent's side.
pub fn of(ordinal: usize, gpu: &GpuInfo, limit: Duration) -> Result<Trial> {
    let (mut steps, mut complaint) = (Vec::new(), None);
    let mut command = child::command(&format!("try-gpu {ordinal}"))?;
    let command = command.env("RUST_BACKTRACE", "0");
    let ending = child::watch(command, limit, |line| {
        match line {
            Line::Output(step) => steps.push(step),
            Line::Error(text) if text.trim().is_empty() => {}
            Line::Error(text) => {
                eprintln!("{}", crate::privacy::anonymous(&text));
                // The first line of our own error, or else the last of a library's.
                if !complaint
                    .as_ref()
                    .is_some_and(|first: &String| first.starts_with("error: "))
                {
                    complaint = Some(text);
                }
            }
        }
        Ok(())
    })?;
    let passed = |step: &str| steps.iter().any(|passed| passed == step);
    let how = match (ending.is_abrupt(), complaint) {
        (true, Some(text)) => format!("the process {ending}, after saying \"{text}\""),
        (false, Some(text)) => text.trim_start_matches("error: ").into(),
        (_, None) => format!("the process {ending}"),
    };
    let driver = "see `dmesg | grep amdgpu`, and install a driver and ROCm that support this GPU; \
                  to hide the GPU, leave it out of HIP_VISIBLE_DEVICES";
    let (usable, rocblas) = (ending.is_success(), passed(USED_ROCBLAS));
    let build = format!(
        "cure what is named here, or build with CANDLE_ROCM_ARCH={}",
        gpu.target
    );
    let failure = match (passed(RAN_A_KERNEL), passed(FINISHED)) {
        (false, _) if ending.is_abrupt() => Some(("cannot run a kernel", driver)),
        (false, _) => Some(("cannot run a kernel", &*build)),
        (true, false) => Some((
            "cannot multiply through rocBLAS",
            "install rocBLAS again, or set CANDLE_ROCM_BLAS=off, so that Candle's own kernels serve",
        )),
        _ if !usable => Some(("failed as its process ended", driver)),
        _ if !rocblas && !offered(gpu).is_empty() => Some((
            "is not served by rocBLAS",
            "install rocBLAS and hipBLASLt again; Candle's own kernels serve meanwhile",
        )),
        _ => None,
    };
    let problem =
        failure.map(|(what, cure)| Problem::new(format!("GPU {ordinal} {what}: {how}"), cure));
    Ok(Trial {
        usable,
        rocblas,
        problem,
    })
}

/// The child's side.
pub fn run(options: &Options) -> Result<()> {
    let device = Device::new_rocm(options.ordinal)?;
    let rows = Tensor::new(&[[1u32, 2], [3, 4]], &device)?;
    let columns = rows.t()?.contiguous()?.to_vec2::<u32>()?;
    ensure!(columns == [[1, 3], [2, 4]], "a transpose gave {columns:?}");
    println!("{RAN_A_KERNEL}");

    let gpu = device.as_rocm_device()?;
    let dtypes = offered(gpu.backend().info());
    for &dtype in &dtypes {
        multiply(dtype, &device)?;
    }
    if gpu.counters().blas_calls >= dtypes.len().max(1) as u64 {
        println!("{USED_ROCBLAS}");
    }
    println!("{FINISHED}");
    Ok(())
}

/// The types whose products programs would give to rocBLAS.
pub fn offered(gpu: &GpuInfo) -> Vec<DType> {
    use rocm_backend::DType as Backend;
    let Ok(setup) = probe::setup(gpu) else {
        return Vec::new();
    };
    let blas = setup.target().tuning.blas;
    let types = [
        (DType::F32, Backend::F32),
        (DType::F16, Backend::F16),
        (DType::BF16, Backend::BF16),
        (DType::F64, Backend::F64),
    ];
    let taken = types
        .into_iter()
        .filter(|&(_, own)| blas.takes(own, false) && probe::rocblas_serves(gpu));
    Vec::from_iter(taken.map(|(dtype, _)| dtype))
}

fn multiply(dtype: DType, device: &Device) -> Result<()> {
    const SIDE: usize = 48;
    let values = (0..SIDE * SIDE).map(|index| (index * index % 7) as f32 - 3.);
    let matrix = Tensor::from_iter(values, &Device::Cpu)?.reshape((SIDE, SIDE))?;
    let on_gpu = matrix.to_dtype(dtype)?.to_device(device)?;
    let product = on_gpu.matmul(&on_gpu)?.to_device(&Device::Cpu)?;
    let rounding = if dtype == DType::BF16 { 1e-2 } else { 1e-3 };
    crate::agreement::agree(&product, &matrix.matmul(&matrix)?, rounding)
}
