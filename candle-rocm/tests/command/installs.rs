//! One binary against ROCm's layouts. The files are links to the testbed's libraries.

use crate::{command, doctor_with_mounts, findings, testbed_libraries, testbed_majors};
use serde_json::Value;
use std::fs;
use std::path::Path;
use std::process::Command;

/// In a name, `HIP` and `BLAS` stand for the versions of the testbed's libraries.
fn versioned(file: &str) -> String {
    let (hip, rocblas) = testbed_majors();
    (file.replace("HIP", &hip.to_string())).replace("BLAS", &rocblas.to_string())
}

fn link(root: &Path, files: &[&str]) {
    for file in files {
        let (stem, _) = file.rsplit('/').next().unwrap().split_once(".so.").unwrap();
        let link = root.join(versioned(file));
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(testbed_libraries().join(format!("{stem}.so")), link).unwrap();
    }
}

fn install(root: &Path, files: &[&str]) -> Value {
    link(root, files);
    let (usable, found) = findings(command("doctor --json").env("ROCM_PATH", root));
    assert!(usable, "{found}");
    found
}

fn file(found: &Value, library: usize) -> &Path {
    found["libraries"][library]["file"]
        .as_str()
        .unwrap_or_default()
        .as_ref()
}

#[test]
fn each_layout_is_found() {
    for files in [
        [
            "lib/libamdhip64.so.HIP",
            "lib/libhiprtc.so.HIP",
            "lib/librocblas.so.BLAS",
        ],
        [
            "lib64/libamdhip64.so.HIP",
            "lib64/libhiprtc.so.HIP",
            "lib64/librocblas.so.BLAS",
        ],
        [
            "lib/x86_64-linux-gnu/libamdhip64.so.HIP",
            "lib/x86_64-linux-gnu/libhiprtc.so.HIP",
            "lib/x86_64-linux-gnu/librocblas.so.BLAS",
        ],
        [
            "_rocm_sdk_core/lib/libamdhip64.so.HIP",
            "_rocm_sdk_core/lib/libhiprtc.so.HIP",
            "_rocm_sdk_libraries_gfx110X_all/lib/librocblas.so.BLAS",
        ],
    ] {
        let root = tempfile::tempdir().unwrap();
        let found = install(root.path(), &files);
        assert_eq!(
            [0, 1, 2].map(|library| file(&found, library)),
            files.map(|file| root.path().join(versioned(file)))
        );
    }
}

#[test]
fn a_minimal_install_serves_and_the_newest_is_taken() {
    let root = tempfile::tempdir().unwrap();
    for release in ["core-7.14", "core-10.0"] {
        let hip = format!("{release}/lib/libamdhip64.so.HIP");
        let found = install(root.path(), &[&hip]);
        assert_eq!(file(&found, 0), root.path().join(versioned(&hip)));
        assert_eq!(found["gpus"][0]["rocblas"], false);
        assert_eq!(found["problems"].as_array().unwrap().len(), 2, "{found}");
    }
}

#[test]
fn hips_own_version_chooses_its_companions_and_not_its_name() {
    let (other_hip, other_rocblas) = match testbed_majors() {
        (6, _) => ("lib/libamdhip64.so.7", "lib/librocblas.so.5"),
        _ => ("lib/libamdhip64.so.6", "lib/librocblas.so.4"),
    };
    let root = tempfile::tempdir().unwrap();
    let found = install(
        root.path(),
        &[other_hip, other_rocblas, "lib/libhiprtc.so.HIP"],
    );
    assert_ne!(found["libraries"][1]["file"], Value::Null);
    assert_eq!(found["libraries"][2]["file"], Value::Null);
}

/// `doctor` where only the host's loader and the search for ROCm can find a library.
fn problem_without_rocm(arrange: impl Fn(&mut Command) -> &mut Command) -> String {
    let mut doctor = doctor_with_mounts(&["--tmpfs", "/opt"]);
    for variable in ["LD_PRELOAD", "ROCM_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"] {
        doctor.env_remove(variable);
    }
    findings(arrange(&mut doctor)).1["problems"].to_string()
}

#[test]
fn a_broken_library_on_the_systems_path_is_not_called_missing() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("libamdhip64.so.7"), "damaged").unwrap();
    let problem = problem_without_rocm(|doctor| doctor.env("LD_LIBRARY_PATH", folder.path()));
    assert!(problem.contains("file too short"), "{problem}");
}

#[test]
fn no_library_is_loaded_from_the_current_folder() {
    let folder = tempfile::tempdir().unwrap();
    for file in
        ["rocm-sdk", "bin/rocm-sdk", "lib/libamdhip64.so.7"].map(|file| folder.path().join(file))
    {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "damaged").unwrap();
    }
    let is_tried = |first: &str| {
        let path = format!("{first}:{}", std::env::var("PATH").unwrap());
        problem_without_rocm(|doctor| doctor.current_dir(folder.path()).env("PATH", &path))
            .contains("file too short")
    };
    assert!(is_tried(folder.path().join("bin").to_str().unwrap()));
    assert_eq!([".", "", "bin"].map(is_tried), [false; 3]);
}

#[test]
fn no_path_or_name_of_the_users_is_printed() {
    let home = tempfile::tempdir().unwrap();
    let root = home.path().join("zelda-rocm");
    link(&root, &["lib/libamdhip64.so.HIP"]);
    for arguments in ["doctor", "doctor --json", "check copies"] {
        let mut command = command(arguments);
        command.env("HOME", home.path()).env("USER", "zelda");
        let output = command.env("ROCM_PATH", &root).output().unwrap();
        let printed = crate::text(&output.stdout);
        assert!(printed.contains("~/USER-rocm/lib/libamdhip64"), "{printed}");
        assert!(!printed.contains("zelda") && !printed.contains(home.path().to_str().unwrap()));
    }
}

#[test]
fn nor_is_one_in_an_error() {
    let mut check = command("check copies");
    let output = check
        .env("HOME", "/home/zelda")
        .env("ROCM_PATH", "/home/zelda/rocm")
        .output()
        .unwrap();
    let printed = [output.stdout, output.stderr].map(|all| crate::text(&all).to_owned());
    assert!(
        printed
            .iter()
            .all(|all| all.contains("~/rocm") && !all.contains("zelda")),
        "{printed:?}"
    );
}

#[test]
fn the_program_may_have_a_space_in_its_path() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = folder.path().join("a b");
    fs::hard_link(crate::PROGRAM, &program).unwrap();
    let (usable, found) = findings(Command::new(program).args(["doctor", "--json"]));
    assert!(usable, "{found}");
}
