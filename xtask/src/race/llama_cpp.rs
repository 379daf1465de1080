//! Debian's llama.cpp, unpacked in the testbed's cache on first use.

use crate::rocm_root::{RocmRoot, LIBRARIES};
use crate::{paths, process};
use anyhow::{ensure, Context, Result};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};
use tempfile::TempDir;

const PACKAGES: [&str; 2] = ["llama.cpp-tools", "libggml0-backend-hip"];
const HIP_BACKEND: &str = "libggml-hip.so";

pub struct LlamaCpp {
    rocm_libraries: PathBuf,
    root: PathBuf,
    backend: PathBuf,
    /// Links to the backends, which llama.cpp looks for in its current folder.
    links: TempDir,
}

impl LlamaCpp {
    pub fn ensure(rocm: &RocmRoot, target: &str, own_backend: Option<&Path>) -> Result<Self> {
        let root = std::path::absolute(paths::testbed_cache()?)?.join("llama.cpp");
        if !root.is_dir() {
            install(rocm, &root)?;
        }
        let backends = root.join(LIBRARIES).join("ggml/backends0");
        let backend = match own_backend {
            Some(file) => {
                (file.canonicalize()).with_context(|| format!("cannot read {}", file.display()))?
            }
            None => backends.join(HIP_BACKEND),
        };
        ensure!(
            own_backend.is_some() || has_code_for(&backend, target)?,
            "Debian's llama.cpp has no code for {target}. Build ggml's HIP backend for it, and \
             name the file with --backend; or delete {} to get a newer package",
            root.display()
        );
        let links = tempfile::tempdir()?;
        symlink(&backend, links.path().join(HIP_BACKEND))?;
        let cpu = "libggml-cpu-x64.so";
        symlink(backends.join(cpu), links.path().join(cpu))?;
        Ok(LlamaCpp {
            rocm_libraries: rocm.path().join(LIBRARIES),
            root,
            backend,
            links,
        })
    }

    pub fn backend(&self) -> &PathBuf {
        &self.backend
    }

    /// Adds one run of llama-bench, all on the GPU and with flash attention, to `simulated`.
    pub fn add_bench(&self, simulated: &mut Command, model: &Path) -> Result<()> {
        let own = self.root.join(LIBRARIES);
        let folders = [&self.rocm_libraries, &own, &own.join("llama")];
        // Its executable does not name HIP, so the simulator would not start the root's loader.
        simulated
            .current_dir(self.links.path())
            .arg(self.rocm_libraries.join("ld-linux-x86-64.so.2"))
            .arg("--library-path")
            .arg(env::join_paths(folders)?)
            .arg(self.root.join("usr/bin/llama-bench"))
            .args(["-ngl", "99", "-fa", "on", "-t", "1", "-r", "1"])
            .args(["--no-warmup", "--progress", "-m"])
            .arg(model);
        Ok(())
    }
}

fn has_code_for(backend: &Path, target: &str) -> Result<bool> {
    let mut grep = Command::new("grep");
    grep.args(["-qaF", &format!("amdhsa--{target}")])
        .arg(backend);
    let code = grep.status().context("cannot run grep")?.code();
    ensure!(
        matches!(code, Some(0 | 1)),
        "cannot search {}",
        backend.display()
    );
    Ok(code == Some(0))
}

/// The ROCm root's own apt finds what that root lacks. The root itself stays as it is.
fn install(rocm: &RocmRoot, root: &Path) -> Result<()> {
    eprintln!(
        "Installing llama.cpp from Debian in {} (once; downloads 150 MB, takes 1.3 GB)",
        root.display()
    );
    let work = tempfile::tempdir_in(root.parent().context("the cache has no parent")?)?;
    let (archives, unpacked) = (work.path().join("archives"), work.path().join("root"));
    fs::create_dir_all(archives.join("partial"))?;
    let in_root = |program| {
        let mut command = Command::new(rocm.launcher());
        command.arg(program).stdout(io::stderr());
        command
    };
    let apt = |arguments: &[&str]| {
        let status = rocm.path().join("var/lib/dpkg/status");
        let mut apt = in_root("apt-get");
        for option in [
            format!("Dir::State={}", work.path().display()),
            format!("Dir::State::status={}", status.display()),
            format!("Dir::Cache={}", work.path().display()),
            "Debug::NoLocking=true".into(),
            "APT::Sandbox::User=root".into(),
            "Acquire::Languages=none".into(),
        ] {
            apt.args(["-o", &option]);
        }
        process::execute(apt.arg("-qq").args(arguments)).context("cannot download llama.cpp")
    };
    apt(&["update", "--error-on=any"])?;
    apt(&[
        &["install", "--download-only", "--no-install-recommends"][..],
        &PACKAGES,
    ]
    .concat())?;
    for file in archives.read_dir()? {
        let file = file?.path();
        if file.extension().is_some_and(|ending| ending == "deb") {
            process::execute(
                in_root("dpkg-deb")
                    .arg("--extract")
                    .args([&file, &unpacked]),
            )?;
        }
    }
    // Another race may have been quicker.
    match fs::rename(unpacked, root) {
        Err(error) if !root.is_dir() => Err(error.into()),
        _ => Ok(()),
    }
}
