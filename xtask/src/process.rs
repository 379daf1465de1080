//! Starting other programs, and writing them.

use anyhow::{ensure, Context, Result};
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

pub fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// `cargo run` describes xtask in these variables, and `command` must not take them for its own.
pub fn forget_own_package(command: &mut Command) {
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
}

/// `cargo xtask sim OPTIONS --`, to which the caller adds a program.
pub fn simulated(options: &[&str]) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.arg("sim").args(options).arg("--");
    Ok(command)
}

/// A command that runs its arguments on four GPUs of the target, with RCCL.
pub fn four_gpus(target: &str, options: &[&str]) -> Result<Command> {
    simulated(&[&["--rccl", "--arch", &[target; 4].join(",")], options].concat())
}

/// A program that has hipcc and a GPU: this machine's, or the simulator's without its checks.
pub fn with_gpu(on_gpu: bool, program: impl AsRef<OsStr>) -> Result<Command> {
    if on_gpu {
        return Ok(Command::new(program));
    }
    let mut command = simulated(&["--no-checks"])?;
    command.arg(program);
    Ok(command)
}

/// Runs a command that must succeed.
pub fn execute(command: &mut Command) -> Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    let status = command
        .status()
        .with_context(|| format!("cannot run `{program}`; is it installed?"))?;
    ensure!(status.success(), "`{program}` failed with {status}");
    Ok(())
}

/// Runs a command that must succeed, and returns what it printed. Its errors go to ours.
pub fn stdout(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {program:?}"))?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(String::from_utf8(output.stdout)?.trim_end().to_owned())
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
