use crate::{command, doctor_with_mounts, findings, text};
use serde_json::json;

#[test]
fn it_describes_each_gpu_and_prefers_the_discrete_one() {
    let machine = [
        ("CANDLE_SIM_ARCH", "gfx1036,gfx90a"),
        ("CANDLE_SIM_INTEGRATED", "0"),
        ("CANDLE_SIM_VRAM", "512"),
    ];
    let (usable, found) = findings(command("doctor --json").envs(machine));
    assert!(usable && found["problems"] == json!([]), "{found}");
    for library in found["libraries"].as_array().unwrap() {
        assert!(
            library["version"].as_str().unwrap().starts_with(['6', '4']),
            "{library}"
        );
    }
    let fields = [
        "target",
        "wave_size",
        "memory_bytes",
        "integrated",
        "best",
        "rocblas",
        "usable",
    ];
    let gpu = |ordinal: usize| json!(fields.map(|field| &found["gpus"][ordinal][field]));
    assert_eq!(
        gpu(0),
        json!(["gfx1036", 32, 512 << 20, true, false, false, true])
    );
    assert_eq!(
        gpu(1),
        json!(["gfx90a", 64, 512 << 20, false, true, true, true])
    );
    assert_eq!(found["gpus"][0]["kernels_embedded"], false);

    let output = command("doctor").envs(machine).output().unwrap();
    for part in [
        "gfx1036, integrated, waves of 32",
        "compiled on first use",
        "matmul by rocBLAS",
        "0.5 GiB",
    ] {
        assert!(text(&output.stdout).contains(part), "{output:?}");
    }
}

#[test]
fn it_mentions_an_override() {
    for (value, says) in [("", "set but empty"), ("10.3.0", "relabels every GPU")] {
        let (usable, found) =
            findings(command("doctor --json").env("HSA_OVERRIDE_GFX_VERSION", value));
        let cause = found["problems"][0]["cause"].as_str().unwrap();
        assert!(
            usable && cause.contains("HSA_OVERRIDE_GFX_VERSION") && cause.contains(says),
            "{found}"
        );
    }
}

#[test]
fn with_no_gpu_it_fails_and_gives_the_cures() {
    let empty = tempfile::tempdir().unwrap();
    for (mounts, cure) in [
        (&[][..], "modprobe"),
        (&["--dir", "/sys/module/amdgpu"], "--device /dev/kfd"),
        (&["--dir", "/dev/kfd"], "usermod"),
    ] {
        let mut doctor =
            doctor_with_mounts(&[&["--dev", "/dev", "--tmpfs", "/sys"], mounts].concat());
        let (usable, found) = findings(
            doctor
                .env_remove("LD_PRELOAD")
                .env("ROCM_PATH", empty.path()),
        );
        let problem = |index: usize, part: &str| found["problems"][index][part].as_str().unwrap();
        assert!(!usable && found["gpus"] == json!([]), "{found}");
        assert!(
            problem(0, "cause").contains("no libamdhip64.so.7 or libamdhip64.so.6"),
            "{found}"
        );
        assert!(
            problem(0, "cure").contains("ROCM_PATH") && problem(1, "cure").contains(cure),
            "{found}"
        );
    }
}
