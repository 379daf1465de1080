//! The `candle-rocm` command, on machines that the simulator arranges.

mod bench;
mod check;
mod doctor;
mod finetune;
mod installs;
mod kernel_cache;
#[cfg(feature = "rccl-tests")]
mod ranks;
mod report;
mod run;
mod tiny_llama;
mod trace;
mod tune;

use serde_json::Value;
use std::path::PathBuf;
use std::process::Command;

const PROGRAM: &str = env!("CARGO_BIN_EXE_candle-rocm");

fn command(arguments: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(arguments.split(' '));
    command
}

/// `doctor --json` under other mounts.
fn doctor_with_mounts(mounts: &[&str]) -> Command {
    let mut command = Command::new("bwrap");
    command
        .args(["--dev-bind", "/", "/"])
        .args(mounts)
        .args([PROGRAM, "doctor", "--json"]);
    command
}

fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap()
}

/// Whether it succeeded, and its JSON.
fn findings(doctor: &mut Command) -> (bool, Value) {
    let output = doctor.output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
    let findings = serde_json::from_slice(&output.stdout);
    (
        output.status.success(),
        findings.unwrap_or_else(|_| panic!("{output:?}")),
    )
}

fn testbed_libraries() -> PathBuf {
    let root = std::env::var_os("CANDLE_SIM_ROOT").expect("run this under `cargo xtask sim --`");
    PathBuf::from(root).join("usr/lib/x86_64-linux-gnu")
}

/// The numbers after `.so.` in the names of the testbed's HIP and rocBLAS.
fn testbed_majors() -> (u32, u32) {
    match testbed_libraries().join("libamdhip64.so.6").exists() {
        true => (6, 4),
        false => (7, 5),
    }
}
