//! What this machine has of ROCm, without opening a GPU.

use crate::error::Result;
use crate::hip::{hiprtc, Blas, GpuInfo, Hip, Miopen, Rccl};
use crate::settings;
use crate::setup::Setup;
use candle_kernels::hip::MODULES;
use std::cmp::Reverse;
use std::path::PathBuf;

pub use crate::hip::diagnose::{override_problem, why_no_gpu, Problem};

pub struct Library {
    pub file: Option<PathBuf>,
    pub version: String,
}

/// Whether ROCm is installed and lists a GPU.
pub fn has_gpu() -> bool {
    Hip::get().is_ok()
}

pub fn hip() -> Result<Library> {
    let hip = Hip::library()?;
    Ok(Library {
        file: hip.file(),
        version: hip.version()?,
    })
}

/// Its own version call gives a constant, so the version is the end of the file's real name.
pub fn hiprtc() -> Result<Library> {
    let file = hiprtc::file(Hip::library()?)?;
    let real = file
        .as_ref()
        .and_then(|file| file.canonicalize().ok())
        .unwrap_or_default();
    let version = real.to_string_lossy().rsplit(".so.").take(1).collect();
    Ok(Library { file, version })
}

pub fn rocblas() -> Result<Library> {
    let (file, version) = Blas::file_and_version(Hip::library()?)?;
    Ok(Library { file, version })
}

pub fn rccl() -> Result<Library> {
    let rccl = Rccl::get(Hip::library()?)?;
    Ok(Library {
        file: rccl.file(),
        version: rccl.version()?,
    })
}

/// Why RCCL cannot serve the GPU, if it cannot.
pub fn check_rccl(gpu: &GpuInfo) -> Result<()> {
    Rccl::get(Hip::library()?)?.check_serves(&gpu.target)
}

/// Whether the first GPU can read and write the second's memory, with no copy through the host's.
pub fn reaches(from: usize, to: usize) -> Result<bool> {
    Hip::get()?.reaches(from, to)
}

/// Whether rocBLAS is installed, and has kernels for the GPU.
pub fn rocblas_serves(gpu: &GpuInfo) -> bool {
    Hip::library().is_ok_and(|hip| Blas::check_serves(hip, gpu).is_ok())
}

/// Whether MIOpen is installed, with the rocBLAS that it needs for the GPU. This loads it.
pub fn miopen_serves(gpu: &GpuInfo) -> bool {
    rocblas_serves(gpu) && Hip::library().and_then(Miopen::check_loads).is_ok()
}

/// What a process would run the GPU with.
pub fn setup(gpu: &GpuInfo) -> Result<Setup> {
    Setup::of(Hip::library()?, gpu)
}

/// In the order of HIP's ordinals.
pub fn gpus() -> Result<Vec<GpuInfo>> {
    let hip = Hip::library()?;
    (0..hip.gpu_count()?)
        .map(|ordinal| hip.describe(ordinal))
        .collect()
}

/// A discrete GPU before an integrated one, then the most memory, then the lowest ordinal.
pub fn best_ordinal() -> Result<usize> {
    ordinal_of_rank(0)
}

/// Of the GPU that so many others are better than. Past the last it is `rank`, which opens none.
pub fn ordinal_of_rank(rank: usize) -> Result<usize> {
    let gpus = gpus()?;
    let mut ordinals = Vec::from_iter(0..gpus.len());
    ordinals.sort_by_key(|&ordinal| (gpus[ordinal].integrated, Reverse(gpus[ordinal].memory)));
    Ok(ordinals.get(rank).copied().unwrap_or(rank))
}

/// Of the GPU for `LOCAL_RANK`.
pub fn ordinal_of_local_rank() -> Result<usize> {
    ordinal_of_rank(settings::launcher_variable("LOCAL_RANK", "a number")?)
}

/// Whether the build compiled the kernels for this target, or for its family.
pub fn has_embedded_kernels(target: &str) -> bool {
    (MODULES.iter()).all(|module| module.code_for(target).is_some())
}

/// Those that the build compiled the kernels for.
pub fn embedded_targets() -> Vec<&'static str> {
    let code = MODULES.iter().take(1).flat_map(|module| module.code);
    code.map(|&(target, _)| target).collect()
}
