use crate::{text, PROGRAM};
use serde_json::Value;
use std::process::Command;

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
