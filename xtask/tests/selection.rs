//! `cargo xtask test`, on a crate with two test programs.

use std::fs;
use std::process::Command;
use tempfile::{tempdir, TempDir};

fn package() -> TempDir {
    let folder = tempdir().unwrap();
    fs::create_dir(folder.path().join("tests")).unwrap();
    let manifest = "[package]\nname = 'sample'\nedition = '2021'\n[workspace]";
    let first = "#[test] fn quick() {} #[test] fn slow() {}";
    let second = "#[test] fn other() {} #[test] fn broken() { panic!() }";
    for (path, text) in [
        ("Cargo.toml", manifest),
        ("tests/first.rs", first),
        ("tests/second.rs", second),
    ] {
        fs::write(folder.path().join(path), text).unwrap();
    }
    folder
}

/// The tests that passed, or else the error.
fn run(package: &TempDir, arguments: &str) -> Result<Vec<String>, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_xtask"))
        .current_dir(package)
        .arg("test")
        .args(arguments.split_whitespace())
        .args(["--", "--target-dir=target"])
        .output()
        .unwrap();
    if !output.status.success() {
        return Err(String::from_utf8(output.stderr).unwrap());
    }
    let printed = String::from_utf8(output.stdout).unwrap();
    let passed = (printed.lines()).filter_map(|l| l.strip_prefix("test ")?.strip_suffix(" ... ok"));
    let mut passed: Vec<_> = passed.map(String::from).collect();
    passed.sort();
    Ok(passed)
}

#[test]
fn exactly_the_selected_tests_run() {
    let package = package();
    let passed = |arguments| run(&package, arguments).unwrap();
    assert_eq!(passed("--test first"), ["quick", "slow"]);
    assert_eq!(passed("--skip slow --skip brok"), ["other", "quick"]);
    let both = "--test first --test second --only qui --only other";
    assert_eq!(passed(both), ["other", "quick"]);
}

#[test]
fn a_failing_test_and_a_selection_of_nothing_are_errors() {
    let package = package();
    for (arguments, cause) in [
        ("--only broken", "failed with"),
        ("--only quick --only gone", "--only gone selects no test"),
        ("--skip broken --skip gone", "--skip gone matches no test"),
        ("--test first --skip broken", "--skip broken matches no"),
        ("--only slow --skip slow", "--only slow selects no test"),
        ("--test first --test second --only quick", "program second"),
        ("--test gone", "no test target named `gone`"),
        ("--skip o --skip quick", "no test is selected"),
    ] {
        let error = run(&package, arguments).unwrap_err();
        assert!(error.contains(cause), "{arguments}: {error}");
    }
}
