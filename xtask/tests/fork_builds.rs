//! `make test-fork`: compiles the fork and the command outside the checkout, and runs them on the
//! simulator.

mod common;

use common::{checkout, program, succeeds, unpacked_tarball, worker, xtask};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};
use tempfile::tempdir;

fn target_folder() -> PathBuf {
    let chosen = env::var_os("CARGO_TARGET_DIR").map(|f| checkout().join(f));
    chosen.unwrap_or(checkout().join("target/fork-builds"))
}

/// Cargo, with hipcc and a simulated GPU. `variables` reach it, and not the simulator's build.
fn simulated_cargo(folder: &Path, variables: &[String]) -> Command {
    let mut command = xtask(folder);
    command.args(["sim", "--no-checks", "--", "env"]);
    command.args(variables).arg(env!("CARGO"));
    command.env("CARGO_TARGET_DIR", target_folder());
    command.stderr(Stdio::inherit());
    command
}

fn new_fork(folder: &Path) -> PathBuf {
    succeeds(xtask(folder).args(["fork", "candle"]));
    folder.join("candle")
}

#[test]
fn an_example_gives_on_rocm_what_it_gives_on_the_cpu() {
    let folder = tempdir().unwrap();
    let fork = new_fork(folder.path());
    let similarities = |arguments: &[&str]| -> Vec<f32> {
        let mut cargo = simulated_cargo(&fork, &[]);
        cargo.args(["run", "--example=bert", "--features=rocm", "--"]);
        cargo.arg("--model-id=sentence-transformers/all-MiniLM-L6-v2");
        let printed = succeeds(cargo.args(arguments));
        let scores = printed.lines().filter_map(|l| l.strip_prefix("score: "));
        scores.map(|rest| rest[..4].parse().unwrap()).collect()
    };
    let (on_gpu, on_cpu) = (similarities(&[]), similarities(&["--cpu"]));
    assert_eq!((on_gpu.len(), &on_gpu), (5, &on_cpu));

    let mut cargo = simulated_cargo(&fork, &[]);
    cargo.args(["run", "--example=bert", "--features=rocm", "--"]);
    cargo.args([
        "--model-id=sentence-transformers/all-MiniLM-L6-v2",
        "--prompt=Hello",
    ]);
    assert!(succeeds(&mut cargo).contains("rocm:0"));
}

#[test]
fn a_worker_builds_on_the_tarball_from_vendored_crates_with_no_registry() {
    let folder = tempdir().unwrap();
    let worker = worker(folder.path(), &unpacked_tarball(folder.path()));
    let mut cargo = offline_cargo(&worker);
    let printed = succeeds(cargo.args(["run", "--frozen", "--features=rocm"]));
    assert!(printed.contains("ran on Rocm { gpu_id: 0 }"), "{printed}");
}

#[test]
fn the_fork_and_its_tests_compile_from_vendored_crates_with_no_registry() {
    let folder = tempdir().unwrap();
    let mut cargo = offline_cargo(&new_fork(folder.path()));
    cargo.args(["check", "--frozen", "--features=rocm", "--lib", "--tests"]);
    succeeds(cargo.args(["--package=candle-core", "--package=candle-nn"]));
}

/// The overlay silences upstream's files, so only the fork shows what a patch left unused.
#[test]
fn the_forks_libraries_compile_with_no_warning() {
    let folder = tempdir().unwrap();
    let mut cargo = simulated_cargo(&new_fork(folder.path()), &[]);
    cargo.args(["check", "--message-format=json", "--features=rocm"]);
    let printed = succeeds(cargo.arg("--package=candle-transformers"));
    assert!(printed.contains(r#""name":"candle_transformers""#));
    let is_warning = |line: &&str| line.contains(r#""level":"warning""#);
    let warnings: Vec<_> = printed.lines().filter(is_warning).collect();
    assert!(warnings.is_empty(), "{}", warnings.join("\n"));
}

/// Vendors the dependencies. The cargo that it returns has an empty home, so no cache either.
fn offline_cargo(folder: &Path) -> Command {
    let settings = succeeds(program(env!("CARGO"), folder).arg("vendor"));
    fs::create_dir(folder.join(".cargo")).unwrap();
    fs::write(folder.join(".cargo/config.toml"), settings).unwrap();
    let home = format!("CARGO_HOME={}", folder.join("empty-home").display());
    simulated_cargo(folder, &[home])
}

#[test]
fn the_command_installs_from_a_git_url() {
    let folder = tempdir().unwrap();
    let url = format!("file://{}", checkout().display());
    let mut cargo = simulated_cargo(folder.path(), &[]);
    succeeds(cargo.args([
        "install",
        "--debug",
        "--root=.",
        "--git",
        &url,
        "candle-rocm",
    ]));
    let mut doctor = xtask(folder.path());
    let printed = succeeds(doctor.args(["sim", "--", "bin/candle-rocm", "doctor"]));
    assert!(printed.contains("kernels embedded"), "{printed}");
}
