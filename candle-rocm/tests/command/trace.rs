use crate::{command, text, PROGRAM};
use serde_json::Value;
use std::fs::{self, File};
use std::process::{Command, Stdio};

#[test]
fn a_full_disk_ends_the_trace_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let small = folder.path().to_str().unwrap();
    let script = r#""$0" check --no-doctor copies >&2 && cat "$CANDLE_ROCM_TRACE""#;
    let output = Command::new("bwrap")
        .args(["--dev-bind", "/", "/", "--size", "4096", "--tmpfs", small])
        .args(["sh", "-c", script, PROGRAM])
        .env("CANDLE_ROCM_TRACE", folder.path().join("trace"))
        .output()
        .unwrap();
    let said = text(&output.stderr);
    assert!(output.status.success(), "{said}");
    assert_eq!(said.matches("No space left on device").count(), 1, "{said}");
    let events: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    assert!(events.len() > 1);
}

#[test]
fn a_process_leaves_alone_a_trace_that_another_is_writing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    let trace = || {
        let mut check = command("check --no-doctor copies");
        check.env("CANDLE_ROCM_TRACE", &path).stdout(Stdio::null());
        let mut child = check.spawn().unwrap();
        assert!(child.wait().unwrap().success());
        path.with_file_name(format!("trace.{}.json", child.id()))
    };
    let events = |path| serde_json::from_slice::<Vec<Value>>(&fs::read(path).unwrap()).unwrap();
    let theirs = "x".repeat(16 << 20);
    fs::write(&path, &theirs).unwrap();
    let writer = File::open(&path).unwrap();
    writer.lock().unwrap();
    assert!(events(trace()).len() > 1);
    assert!(fs::read_to_string(&path).unwrap() == theirs);
    writer.unlock().unwrap();
    assert!(!trace().exists() && events(path).len() > 1);
}
