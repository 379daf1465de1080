//! `candle-rocm bench` at sizes that suit the simulator. No time is judged.

use crate::{command, text};
use serde_json::Value;
use std::process::Output;

fn bench(arguments: &str) -> Output {
    command(&format!("bench {arguments}")).output().unwrap()
}

#[test]
fn every_case_runs() {
    let output = bench("--shrink 1024 --json");
    let report: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("no report: {}", text(&output.stderr)));
    let cases = report["cases"].as_array().unwrap();
    assert!(cases.len() > 50);
    for case in cases {
        assert!(case["micros"].as_f64() > Some(0.), "{case}");
    }
    assert!(output.status.success());
}

#[test]
fn names_select_rows_of_the_table() {
    let output = bench("tiny gelu --shrink 1024 --copy-rate 3000");
    let table = text(&output.stdout);
    assert!(table.contains("3000.0 GB/s, as given"), "{table}");
    let rows = table.lines().skip_while(|l| !l.starts_with("case")).skip(1);
    let names: Vec<_> = rows.filter_map(|row| row.split(' ').next()).collect();
    assert_eq!(names, ["add_tiny", "broadcast_add_tiny", "gelu_bf16"]);
}

#[test]
fn bad_arguments_are_explained() {
    for (arguments, cause) in [
        ("nonesuch", "`nonesuch`"),
        ("--shrink 0", "--shrink"),
        ("--copy-rate 0", "above zero"),
        ("--device 999", "999"),
    ] {
        let output = bench(arguments);
        let message = text(&output.stderr);
        assert!(matches!(output.status.code(), Some(1 | 2)), "{arguments}");
        assert!(message.contains(cause), "{arguments}: {message}");
    }
}
