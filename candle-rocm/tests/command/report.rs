use crate::{command, testbed_libraries, text};
use std::fs;

#[test]
fn it_has_every_part_and_nothing_of_the_user() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("report.md");
    fs::write(&file, "# candle-rocm report\nan earlier one").unwrap();
    // The testbed's libraries are in this folder.
    let home = testbed_libraries().ancestors().nth(4).unwrap().to_owned();
    let mut report = command("report --output");
    let output = report
        .arg(&file)
        .env("HOME", &home)
        .env("CANDLE_ROCM_CACHE_DIR", folder.path())
        .output()
        .unwrap();
    let report = fs::read_to_string(file).unwrap();
    assert!(output.status.success(), "{report}");
    for part in [
        "~/rocm",
        "GPU 0",
        "tuning: the defaults",
        " and 0 failed",
        "linear_bf16",
        "Launch gap: ",
        "Generation, with HIP_FORCE_DEV_KERNARG=1",
        "tokens/s",
    ] {
        assert!(report.contains(part), "no {part:?} in {report}");
    }
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let mut words = report.split(|letter: char| !letter.is_alphanumeric() && letter != '-');
    assert!(!words.any(|word| word == host.trim()), "{report}");
    assert!(!report.contains(home.to_str().unwrap()) && !report.contains("an earlier one"));
    assert_eq!(
        report.matches("```").count(),
        2 * report.matches("\n## ").count()
    );
}

#[test]
fn a_machine_with_no_usable_gpu_gets_a_report_too() {
    let folder = tempfile::tempdir().unwrap();
    let mut report = command("report");
    let output = report
        .current_dir(folder.path())
        .env("CANDLE_SIM_FAIL_DISPATCH", "1")
        .output()
        .unwrap();
    let report = fs::read_to_string(folder.path().join("candle-rocm-report.md")).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(report.contains("NOT USABLE") && report.contains("parts failed: The machine"));
}

#[test]
fn a_file_that_cannot_be_the_report_is_refused_and_kept() {
    let folder = tempfile::tempdir().unwrap();
    let notes = folder.path().join("notes.md");
    fs::write(&notes, "mine").unwrap();
    for (file, cause) in [
        (&notes, "other than a report"),
        (&folder.path().join("missing/report.md"), "No such file"),
    ] {
        let output = command("report --output").arg(file).output().unwrap();
        assert_eq!((output.status.code(), text(&output.stdout)), (Some(1), ""));
        assert!(text(&output.stderr).contains(cause), "{output:?}");
    }
    assert_eq!(fs::read_to_string(notes).unwrap(), "mine");
}

#[test]
fn a_part_that_overruns_its_time_is_the_last() {
    let folder = tempfile::tempdir().unwrap();
    let mut report = command("report --timeout 1");
    // Each wait for the GPU leaves a handler that takes a minute, and exit waits for it.
    report.env("CANDLE_SIM_HANDLER_DELAY", "60000000");
    let output = report.current_dir(folder.path()).output().unwrap();
    let report = text(&output.stdout);
    assert!(report.contains("did not finish within 1 s"), "{report}");
    assert_eq!(report.matches("\n## ").count(), 1, "{report}");
}
