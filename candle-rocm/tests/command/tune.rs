//! Times on the simulator mean nothing, so these hold for whatever values are picked.

use crate::{command, findings, text};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

const EARLIER: &str = "[attention]\nmin_keys_per_row = 5\n";

fn tune(arguments: &str, output: &Path) -> Command {
    let mut tune = command(&format!("tune --shrink 512 {arguments} --output"));
    tune.arg(output).env("CANDLE_SIM_NO_CHECKS", "1");
    tune
}

fn files_in(folder: &Path) -> usize {
    folder.read_dir().unwrap().count()
}

#[test]
fn it_writes_a_file_that_later_processes_use_and_keeps_the_keys_that_it_did_not_time() {
    let folder = tempfile::tempdir().unwrap();
    let [file, link] = ["file.toml", "link.toml"].map(|name| folder.path().join(name));
    fs::write(&file, EARLIER).unwrap();
    symlink(&file, &link).unwrap();
    let output = tune("max_searched", &link).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    for part in [
        "[1/1, ",
        "general.max_searched_ids ",
        "before     after   default",
        "IndexAdd f32",
        "5 workloads take",
        "Wrote",
    ] {
        assert!(
            text(&output.stdout).contains(part),
            "no {part:?} in {output:?}"
        );
    }
    let written = fs::read_to_string(&file).unwrap();
    assert!(
        written.contains("format = 1\n\n[measured_on]\ntarget = \"gfx")
            && written.contains(EARLIER),
        "{written}"
    );
    assert!(link.is_symlink() && files_in(folder.path()) == 2);

    let doctor = command("doctor")
        .env("CANDLE_ROCM_TUNING", &link)
        .output()
        .unwrap();
    for part in ["link.toml", "attention.min_keys_per_row = 5"] {
        assert!(text(&doctor.stdout).contains(part), "{doctor:?}");
    }
}

#[test]
fn it_starts_from_a_given_file_and_replaces_a_stale_one() {
    let folder = tempfile::tempdir().unwrap();
    let [from, to] = ["from.toml", "to.toml"].map(|name| folder.path().join(name));
    fs::write(&from, format!("general.max_searched_ids = 7\n{EARLIER}")).unwrap();
    fs::write(&to, "measured_on.rocm = 5\nblas.f64 = false").unwrap();
    let doctor = || findings(command("doctor --json").env("CANDLE_ROCM_TUNING", &to)).1;
    let before = doctor();
    assert!(before["gpus"][0]["tuning_file"].is_null(), "{before}");
    assert_eq!(
        before["problems"][0]["cure"],
        "run `candle-rocm tune` again"
    );

    let output = tune("max_searched", &to)
        .arg("--from")
        .arg(&from)
        .output()
        .unwrap();
    let said = text(&output.stdout);
    assert!(
        said.contains("_ids stays 7") || said.contains("_ids goes from 7"),
        "{output:?}"
    );
    let written = fs::read_to_string(&to).unwrap();
    assert!(
        written.contains(EARLIER) && !written.contains("f64"),
        "{written}"
    );
    let after = doctor();
    assert!(
        after["gpus"][0]["tuning_file"].is_string() && after["problems"][0].is_null(),
        "{after}"
    );
}

#[test]
fn it_fits_a_small_gpu_and_by_default_writes_where_programs_look() {
    let config = tempfile::tempdir().unwrap();
    let variables = [
        ("XDG_CONFIG_HOME", config.path()),
        ("CANDLE_ROCM_TUNING", Path::new("")),
    ];
    // On so small a GPU, only the smallest workloads are timed, so full sizes are quick.
    let small = [
        ("CANDLE_SIM_VRAM", "6"),
        ("CANDLE_SIM_NO_CHECKS", "1"),
        ("CANDLE_ROCM_ALLOCATOR", "exact"),
    ];
    let output = command("tune max_searched")
        .envs(variables)
        .envs(small)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(
        text(&output.stdout).contains("left out, for lack of memory"),
        "{output:?}"
    );
    let (_, found) = findings(command("doctor --json").envs(variables));
    let file = found["gpus"][0]["tuning_file"].as_str();
    assert!(
        file.is_some_and(|file| file.contains("/candle-rocm/tuning/gfx")),
        "{found}"
    );
}

#[test]
fn an_interrupted_tune_or_a_failing_gpu_leaves_the_file_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("file.toml");
    fs::write(&file, EARLIER).unwrap();
    let mut child = tune("general", &file)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("  general.")));
    child.kill().unwrap();
    child.wait().unwrap();

    let failed = tune("max_searched", &file)
        .env("CANDLE_SIM_FAIL_DISPATCH", "200")
        .output()
        .unwrap();
    assert_eq!(failed.status.code(), Some(1));
    assert!(
        text(&failed.stderr).contains("nothing was written"),
        "{failed:?}"
    );
    assert_eq!(
        (
            &*fs::read_to_string(&file).unwrap(),
            files_in(folder.path())
        ),
        (EARLIER, 1)
    );
}

/// A simulator that runs no kernel gets every result wrong.
#[test]
fn wrong_results_are_reported_and_nothing_is_picked() {
    let folder = tempfile::tempdir().unwrap();
    let mut tune = tune("max_searched", &folder.path().join("file.toml"));
    let output = tune.env("CANDLE_SIM_DRY_RUN", "1").output().unwrap();
    assert_eq!(
        (output.status.code(), files_in(folder.path())),
        (Some(1), 0)
    );
    assert!(
        text(&output.stdout).contains("max_searched_ids = 64 is WRONG on IndexAdd"),
        "{output:?}"
    );
}

#[test]
fn what_cannot_work_is_refused_before_any_timing() {
    let folder = tempfile::tempdir().unwrap();
    let [notes, new] = ["notes.md", "new.toml"].map(|name| folder.path().join(name));
    fs::write(&notes, "my notes").unwrap();
    for (mut tune, cause) in [
        (tune("blas", &notes), "is not replaced"),
        (tune("blas", &notes.join("below")), "cannot write"),
        (tune("nonesuch", &new), "no key contains `nonesuch`"),
        (
            tune("--from /nonesuch", &new),
            "cannot start from \"/nonesuch\"",
        ),
        (command("tune"), "name one with --output"),
    ] {
        let output = tune.output().unwrap();
        assert_eq!((output.status.code(), text(&output.stdout)), (Some(1), ""));
        assert!(text(&output.stderr).contains(cause), "{output:?}");
    }
    assert_eq!(
        (
            &*fs::read_to_string(&notes).unwrap(),
            files_in(folder.path())
        ),
        ("my notes", 1)
    );
}
