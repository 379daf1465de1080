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

/// Installs the command from `source`, and has it generate text. Returns what `doctor` prints.
fn install_and_run(folder: &Path, source: &[&str]) -> String {
    let mut cargo = simulated_cargo(folder, &[]);
    succeeds(cargo.args(["install", "--debug", "--root=."]).args(source));
    let installed = |arguments: &[&str]| {
        let simulated = ["sim", "--no-checks", "--", "bin/candle-rocm"];
        succeeds(xtask(folder).args(simulated).args(arguments))
    };
    let prompt = "--prompt=What is the capital of France?";
    let text = installed(&[
        "run",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        prompt,
        "--tokens=6",
    ]);
    assert_eq!(text, "The capital of France is Paris\n");
    installed(&["doctor"])
}

#[test]
fn the_command_installs_from_a_git_url() {
    let url = format!("file://{}", checkout().display());
    let printed = install_and_run(tempdir().unwrap().path(), &["--git", &url, "candle-rocm"]);
    assert!(printed.contains("kernels embedded"), "{printed}");
}

#[test]
fn the_command_installs_from_the_tarball() {
    let folder = tempdir().unwrap();
    let source = unpacked_tarball(folder.path()).join("candle-rocm");
    let printed = install_and_run(folder.path(), &["--path", source.to_str().unwrap()]);
    assert!(printed.contains("kernels embedded"), "{printed}");
}

#[test]
fn the_libraries_compile_after_each_fix() {
    let folder = tempdir().unwrap();
    let fork = new_fork(folder.path());
    let log = succeeds(program("git", &fork).args(["log", "--reverse", "--format=%h %s"]));
    let mut checked = 0;
    for (commit, subject) in log.lines().filter_map(|line| line.split_once(' ')) {
        let Some((name @ ("candle-core" | "candle-nn" | "candle-transformers"), _)) =
            subject.split_once(": ")
        else {
            continue;
        };
        println!("{subject}");
        succeeds(program("git", &fork).args(["checkout", "--quiet", commit]));
        let mut cargo = program(env!("CARGO"), &fork);
        succeeds(
            cargo
                .args(["check", "--package", name])
                .env("CARGO_TARGET_DIR", target_folder()),
        );
        checked += 1;
    }
    assert!(checked > 50, "{checked}");
}
