//! NVIDIA's compiler, and the libraries that Candle's CUDA backend links, from conda-forge.

use crate::paths::testbed_cache;
use crate::process::execute;
use anyhow::{ensure, Result};
use std::env;
use std::path::PathBuf;
use std::process::Command;

const PACKAGES: [&str; 8] = [
    "cuda-version=13.0",
    "cuda-nvcc-tools",
    "cuda-nvcc-impl",
    "cuda-cudart-dev",
    "cuda-driver-dev",
    "cuda-nvrtc-dev",
    "libcublas-dev",
    "libcurand-dev",
];

/// One file from each group of packages, so that an interrupted install is noticed.
const FILES: [&str; 7] = [
    "bin/nvcc",
    "nvvm/bin/cicc",
    "targets/x86_64-linux/lib/libcudart.so",
    "targets/x86_64-linux/lib/stubs/libcuda.so",
    "targets/x86_64-linux/lib/libnvrtc.so",
    "targets/x86_64-linux/lib/libcublas.so",
    "targets/x86_64-linux/lib/libcurand.so",
];

pub struct Toolkit(PathBuf);

impl Toolkit {
    /// Installs it where testbed/nvidia/hipcc looks, unless it is there.
    pub fn install() -> Result<Self> {
        let root = testbed_cache()?.join("cuda");
        if !FILES.iter().all(|file| root.join(file).exists()) {
            ensure!(
                Command::new("micromamba").arg("--version").output().is_ok(),
                "nvcc is installed with `micromamba`, which is not on PATH: \
                 install micromamba, and run this again"
            );
            eprintln!("Installing nvcc in {}", root.display());
            execute(
                Command::new("micromamba")
                    .args(["create", "--yes", "--channel", "conda-forge", "--prefix"])
                    .arg(&root)
                    .args(PACKAGES),
            )?;
        }
        Ok(Self(root))
    }

    /// Sets what the build scripts of cudarc and upstream's candle-kernels read.
    pub fn expose_to(&self, cargo: &mut Command, capability: u32) -> Result<()> {
        let inherited = env::var_os("PATH").unwrap_or_default();
        let programs = [self.0.join("bin"), self.0.join("nvvm/bin")];
        let programs = programs.into_iter().chain(env::split_paths(&inherited));
        let target = self.0.join("targets/x86_64-linux");
        let libraries = [target.join("lib"), target.join("lib/stubs")];
        cargo
            .env("PATH", env::join_paths(programs)?)
            .env("LIBRARY_PATH", env::join_paths(libraries)?)
            .env("CUDA_ROOT", target)
            .env("CUDA_COMPUTE_CAP", capability.to_string());
        Ok(())
    }
}
