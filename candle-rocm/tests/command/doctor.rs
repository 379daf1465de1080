use crate::{command, doctor_with_mounts, findings, testbed_libraries, testbed_majors, text};
use serde_json::json;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

#[test]
fn it_describes_each_gpu_and_prefers_the_discrete_one() {
    let machine = [
        ("CANDLE_SIM_ARCH", "gfx1036,gfx90a"),
        ("CANDLE_SIM_INTEGRATED", "0"),
        ("CANDLE_SIM_VRAM", "512"),
    ];
    let (usable, found) = findings(command("doctor --json").envs(machine));
    assert!(usable && found["problems"] == json!([]), "{found}");
    let (hip, rocblas) = testbed_majors();
    for (index, major) in [hip, hip, rocblas].into_iter().enumerate() {
        let version = found["libraries"][index]["version"].as_str().unwrap();
        assert!(version.starts_with(&format!("{major}.")), "{found}");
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
        "gfx1036, integrated, waves of 32, 2 compute units",
        "gfx90a, discrete, waves of 64, 104 compute units",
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
        (&["--dir", "/dev/dxg"], "librocdxg"),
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

/// `doctor` for a gfx1100 and a gfx90a, where rocBLAS has whole data only for the second.
fn with_index_for_gfx1100(folder: &Path, arguments: &str, make: impl Fn(&Path)) -> Command {
    let mut releases = testbed_libraries().join("rocblas").read_dir().unwrap();
    let data = releases.next().unwrap().unwrap().path().join("library");
    for file in data.read_dir().unwrap().flatten() {
        if !file.file_name().to_str().unwrap().contains("gfx1100") {
            std::os::unix::fs::symlink(file.path(), folder.join(file.file_name())).unwrap();
        }
    }
    make(&folder.join("TensileLibrary_lazy_gfx1100.dat"));
    let mut doctor = command(arguments);
    doctor.env("CANDLE_SIM_ARCH", "gfx1100,gfx90a");
    doctor.env("ROCBLAS_TENSILE_LIBPATH", folder);
    doctor
}

#[test]
fn an_abort_on_one_gpu_is_a_line_of_the_report() {
    let folder = tempfile::tempdir().unwrap();
    let damaged = |index: &Path| std::fs::write(index, "damaged").unwrap();
    let (usable, found) = findings(&mut with_index_for_gfx1100(
        folder.path(),
        "doctor --json",
        damaged,
    ));
    let gpu = |ordinal: usize| json!(["usable", "rocblas"].map(|key| &found["gpus"][ordinal][key]));
    assert!(usable, "{found}");
    assert_eq!(
        [gpu(0), gpu(1)],
        [json!([false, false]), json!([true, true])]
    );
    let problem = found["problems"][0].to_string();
    for part in ["GPU 0 cannot multiply", "SIGABRT", "CANDLE_ROCM_BLAS=off"] {
        assert!(problem.contains(part), "{problem}");
    }
}

#[test]
fn a_gpu_that_hangs_is_named_at_once_and_then_given_up() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = |index: &Path| {
        assert!(Command::new("mkfifo")
            .arg(index)
            .status()
            .unwrap()
            .success())
    };
    let mut doctor = with_index_for_gfx1100(folder.path(), "doctor --timeout 20", pipe);
    let mut doctor = doctor.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(doctor.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("GPU 0")));
    assert!(doctor.try_wait().unwrap().is_none());
    let rest = Vec::from_iter(lines).join("\n");
    for part in ["NOT USABLE", "GPU 1", "did not finish within 20 s", "Cure:"] {
        assert!(rest.contains(part), "{rest}");
    }
    doctor.wait().unwrap();
}

#[test]
fn two_gpus_with_no_rccl_are_told_what_they_miss() {
    let machine = [("CANDLE_SIM_ARCH", "gfx1100,gfx1100")];
    let (usable, found) = findings(command("doctor --json").envs(machine));
    let cause = found["problems"][0]["cause"].as_str().unwrap();
    assert!(usable && cause.starts_with("cannot load RCCL"), "{found}");
    assert_eq!(found["gpus"][1]["reaches"], json!([]));

    let mut with_others = command("check dequantize collectives --no-doctor");
    let output = with_others.envs(machine).output().unwrap();
    assert!(output.status.success() && text(&output.stdout).contains("are not checked"));

    let check = command("check collectives").envs(machine).output().unwrap();
    assert_eq!(check.status.code(), Some(1));
    for part in [
        "RCCL     not found",
        "GPU 0 reaches [1] through the host",
        "f32: cannot load RCCL",
    ] {
        assert!(text(&check.stdout).contains(part), "{check:?}");
    }
}
