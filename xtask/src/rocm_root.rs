//! The testbed's ROCm: a Debian root in the cache, installed on first use.

use crate::paths;
use anyhow::{ensure, Context, Result};
use std::fs::{self, File};
use std::os::unix::fs::{symlink, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

const SUITE: &str = "forky";
const PACKAGES: &str = "hipcc,libamdhip64-dev,librocblas-dev";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// rocBLAS has data for these, but the simulator does not run them.
const UNUSED_TARGETS: [&str; 6] = [
    "gfx803", "gfx900", "gfx908", "gfx1010", "gfx1101", "gfx1102",
];

pub struct RocmRoot {
    root: PathBuf,
    rocm_path: PathBuf,
}

/// Returns the root, after installing it if it is missing.
pub fn ensure() -> Result<RocmRoot> {
    let cache = std::path::absolute(paths::testbed_cache()?)?;
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join("rocm-root.lock"))?;
    if lock.try_lock().is_err() {
        if !cache.join("rocm-root").is_dir() {
            eprintln!("Waiting for another process that is installing ROCm");
        }
        lock.lock()?;
    }
    let rocm = RocmRoot {
        root: cache.join("rocm-root"),
        rocm_path: cache.join("rocm"),
    };
    if !on_path("bwrap") {
        install_host_packages(&["bubblewrap"])?;
    }
    if !rocm.root.is_dir() {
        bootstrap(&rocm.root)?;
    }
    rocm.lay_out_rocm_path()?;
    Ok(rocm)
}

impl RocmRoot {
    /// The root's `/`.
    pub fn path(&self) -> &Path {
        &self.root
    }

    /// A folder shaped like `/opt/rocm`, with `bin/hipcc` and `lib`.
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
            symlink("../rocm-root/usr/lib/x86_64-linux-gnu", lib)?;
        }
        let hipcc = "#!/bin/sh\nexec \"${0%/*}/in-root\" hipcc \"$@\"\n";
        write_executable(&self.hipcc(), hipcc.as_bytes())?;
        write_executable(&self.launcher(), include_bytes!("rocm_root/in-root.sh"))
    }
}

/// Replaces the file in one step, and only if it differs: others may be running or watching it.
pub fn write_executable(path: &Path, content: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    let partial = path.with_extension(format!("partial-{}", std::process::id()));
    fs::write(&partial, content)
        .and_then(|()| fs::set_permissions(&partial, fs::Permissions::from_mode(0o755)))
        .and_then(|()| fs::rename(&partial, path))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn bootstrap(root: &Path) -> Result<()> {
    if !on_path("mmdebstrap") || !Path::new(KEYRING).exists() {
        install_host_packages(&["mmdebstrap", "debian-archive-keyring"])?;
    }
    eprintln!(
        "Installing ROCm from Debian {SUITE} in {} (once; downloads 440 MB, takes 4 GB)",
        root.display()
    );
    let partial = root.with_extension("partial");
    if partial.exists() {
        run(as_root("rm")?
            .args(["-rf", "--one-file-system"])
            .arg(&partial))?;
    }
    let exclude = |target| format!("--dpkgopt=path-exclude=/usr/lib/*/rocblas/*{target}*");
    run(as_root("mmdebstrap")?
        .args(["--variant=apt", &format!("--include={PACKAGES}")])
        .arg(format!("--keyring={KEYRING}"))
        .args(host_apt_options())
        .args(UNUSED_TARGETS.map(exclude))
        .arg(SUITE)
        .arg(&partial))?;
    // So that the user can delete the cache.
    let user = fs::metadata("/proc/self")?;
    run(as_root("chown")?
        .args(["-hR", &format!("{}:{}", user.uid(), user.gid())])
        .arg(&partial))?;
    Ok(fs::rename(&partial, root)?)
}

/// The host's settings for reaching its mirror, which mmdebstrap would not read.
fn host_apt_options() -> Vec<String> {
    let settings = ["Check-Valid-Until", "Check-Date", "http::Proxy", "Retries"];
    let dump = Command::new("apt-config")
        .arg("dump")
        .args(settings.map(|name| format!("Acquire::{name}")))
        .output()
        .map(|output| output.stdout)
        .unwrap_or_default();
    String::from_utf8_lossy(&dump)
        .lines()
        .map(|line| format!("--aptopt={line}"))
        .collect()
}

fn install_host_packages(packages: &[&str]) -> Result<()> {
    let names = packages.join(", ");
    ensure!(
        on_path("apt-get"),
        "the ROCm testbed needs {names}: install with this system's package manager"
    );
    eprintln!("Installing {names}");
    run(as_root("apt-get")?.args(["update", "-q"]))?;
    run(as_root("apt-get")?
        .args(["install", "-qy", "--no-install-recommends"])
        .args(["-o", "DPkg::Lock::Timeout=300"])
        .args(packages))
}

fn as_root(program: &str) -> Result<Command> {
    if fs::metadata("/proc/self")?.uid() == 0 {
        return Ok(Command::new(program));
    }
    ensure!(
        on_path("sudo"),
        "installing the ROCm testbed runs {program} as root, and there is no sudo"
    );
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    Ok(sudo)
}

fn run(command: &mut Command) -> Result<()> {
    // Standard output belongs to the command that the user asked for.
    let status = command
        .stdout(std::io::stderr())
        .status()
        .with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed: {status}");
    Ok(())
}

fn on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}
