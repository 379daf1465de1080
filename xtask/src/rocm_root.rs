//! The testbed's ROCm: a Debian root in the cache for each release, installed on first use.

mod install;

pub use install::Parts;

use crate::process::write_executable;
use crate::{host, paths};
use anyhow::{ensure, Context, Result};
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

pub const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Release {
    /// ROCm's major version [default: 6, or 7 once Debian no longer has 6]
    #[arg(long = "rocm", env = "CANDLE_SIM_ROCM", value_name = "MAJOR")]
    #[arg(value_parser = clap::value_parser!(u32).range(6..=7))]
    pub major: Option<u32>,
}

pub struct RocmRoot {
    root: PathBuf,
    rocm_path: PathBuf,
}

impl Release {
    /// Returns the root, after installing it if it is missing.
    pub fn ensure(self) -> Result<RocmRoot> {
        self.ensure_at_least(Parts::Usual)
    }

    /// The usual root serves for the runtime, if it is there already.
    pub fn ensure_at_least(self, mut parts: Parts) -> Result<RocmRoot> {
        let (name, acceptable) = match self.major {
            _ if parts == Parts::Rccl => ("rccl", "7"),
            Some(7) => ("rocm7", "7"),
            Some(_) => ("rocm", "6"),
            None => ("rocm", "6 7"),
        };
        let cache = std::path::absolute(paths::testbed_cache()?)?;
        fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
        if parts == Parts::Runtime && cache.join(format!("{name}-root")).is_dir() {
            parts = Parts::Usual;
        }
        let is_runtime = parts == Parts::Runtime;
        let name = format!("{name}{}", if is_runtime { "-runtime" } else { "" });
        let rocm = RocmRoot {
            root: cache.join(format!("{name}-root")),
            rocm_path: cache.join(name),
        };
        let lock = File::create(rocm.root.with_extension("lock"))?;
        if lock.try_lock().is_err() {
            if !rocm.root.is_dir() {
                eprintln!("Waiting for another process that is installing ROCm");
            }
            lock.lock()?;
        }
        if !is_runtime {
            host::require(&[("bwrap", "bubblewrap")])?;
        }
        if !rocm.root.is_dir() {
            install::root(&rocm.root, acceptable, parts)?;
        }
        if let Some(major) = self.major {
            let hip = format!("{LIBRARIES}/libamdhip64.so.{major}");
            ensure!(
                rocm.root.join(hip).exists(),
                "{} holds another ROCm than {major}",
                rocm.root.display()
            );
        }
        rocm.lay_out_rocm_path()?;
        Ok(rocm)
    }
}

impl RocmRoot {
    /// The root's `/`.
    pub fn path(&self) -> &Path {
        &self.root
    }

    /// A folder shaped like `/opt/rocm`, with `bin/hipcc`, `bin/amdclang++` and `lib`.
    pub fn rocm_path(&self) -> &Path {
        &self.rocm_path
    }

    /// A script that runs the root's hipcc on files of the host.
    pub fn hipcc(&self) -> PathBuf {
        self.rocm_path.join("bin/hipcc")
    }

    /// A script that runs the program in its arguments (`llvm-objdump`, `clang`, ...) with the
    /// root's `/usr` and `/etc`, and the host's other folders.
    pub fn launcher(&self) -> PathBuf {
        self.rocm_path.join("bin/in-root")
    }

    fn lay_out_rocm_path(&self) -> Result<()> {
        fs::create_dir_all(self.rocm_path.join("bin"))?;
        let lib = self.rocm_path.join("lib");
        if !lib.is_symlink() {
            let root = Path::new("..").join(self.root.file_name().unwrap_or_default());
            symlink(root.join(LIBRARIES), lib)?;
        }
        // AMD's releases give their clang this name, and Debian does not.
        for (name, program) in [("hipcc", "hipcc"), ("amdclang++", "clang++")] {
            let script = format!("#!/bin/sh\nexec \"${{0%/*}}/in-root\" {program} \"$@\"\n");
            write_executable(&self.rocm_path.join("bin").join(name), script.as_bytes())?;
        }
        write_executable(&self.launcher(), include_bytes!("rocm_root/in-root.sh"))
    }
}
