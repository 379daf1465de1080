use crate::{command, text};
use candle_kernels::hip::table::FAMILIES;
use serde_json::Value;
use std::collections::HashSet;

#[test]
fn the_checks_pass_and_reach_every_kernel_family() {
    let folder = tempfile::tempdir().unwrap();
    let (trace, mut launched) = (folder.path().join("trace"), HashSet::new());
    let mut without_rocblas = command("check matmul");
    without_rocblas.env("ROCBLAS_TENSILE_LIBPATH", folder.path());
    for mut check in [command("check"), without_rocblas] {
        let output = check
            .env("CANDLE_ROCM_TRACE", &trace)
            .env("CANDLE_ROCM_FUSION", "on")
            .output()
            .unwrap();
        let report = text(&output.stdout);
        assert!(
            output.status.success() && report.contains(" and 0 failed"),
            "{report}"
        );
        assert!(report.starts_with("```") && report.ends_with("```\n") && report.contains("GPU 0"));
        let events: Vec<Value> = serde_json::from_slice(&std::fs::read(&trace).unwrap()).unwrap();
        launched.extend(
            events
                .iter()
                .filter_map(|event| Some(event["name"].as_str()?.to_owned())),
        );
    }
    let missed = FAMILIES.iter().filter(|family| {
        !family
            .instances()
            .any(|each| launched.contains(&each.name()))
    });
    assert_eq!(
        Vec::from_iter(missed.map(|family| family.template())),
        [""; 0]
    );
}

#[test]
fn exiting_before_hip_has_handled_the_last_wait_is_no_crash() {
    for micros in ["400", "1000", "3000", "21000"] {
        let output = command("check dequantize --no-doctor")
            .env("CANDLE_SIM_HANDLER_DELAY", micros)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{micros} µs late: {}",
            output.status
        );
    }
}

#[test]
fn a_failing_gpu_is_in_the_report() {
    let output = command("check copies")
        .env("CANDLE_SIM_FAIL_DISPATCH", "20")
        .output()
        .unwrap();
    let report = text(&output.stdout);
    assert_eq!(output.status.code(), Some(1));
    assert!(
        report.contains("FAILED") && report.contains("launch failure"),
        "{report}"
    );
}

#[test]
fn bad_arguments_are_explained() {
    for (arguments, cause) in [
        ("check nonesuch", "`nonesuch`"),
        ("check --device 999", "999"),
    ] {
        let output = command(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(text(&output.stderr).contains(cause), "{output:?}");
    }
}
