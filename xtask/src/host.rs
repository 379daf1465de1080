//! Gets the host the system packages that a command needs.

use anyhow::{ensure, Context, Result};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

/// Takes programs, each with the package of Debian's that has it.
pub fn require(programs: &[(&str, &str)]) -> Result<()> {
    let missing = programs.iter().filter(|(program, _)| !on_path(program));
    match &Vec::from_iter(missing.map(|&(_, package)| package))[..] {
        [] => Ok(()),
        packages => install(packages),
    }
}

pub fn install(packages: &[&str]) -> Result<()> {
    let names = packages.join(", ");
    ensure!(
        on_path("apt-get"),
        "this needs {names}: install them with this system's package manager"
    );
    eprintln!("Installing {names}");
    run(as_root("apt-get")?.args(["update", "-q"]))?;
    run(as_root("apt-get")?
        .args(["install", "-qy", "--no-install-recommends"])
        .args(["-o", "DPkg::Lock::Timeout=300"])
        .args(packages))
}

pub fn as_root(program: &str) -> Result<Command> {
    if fs::metadata("/proc/self")?.uid() == 0 {
        return Ok(Command::new(program));
    }
    ensure!(
        on_path("sudo"),
        "the install runs {program} as root, and there is no sudo"
    );
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    Ok(sudo)
}

pub fn run(command: &mut Command) -> Result<()> {
    // Standard output belongs to the command that the user asked for.
    let status = command
        .stdout(std::io::stderr())
        .status()
        .with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed: {status}");
    Ok(())
}

pub fn on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}
