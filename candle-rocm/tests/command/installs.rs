//! One binary against ROCm's layouts. The files are links to the testbed's libraries.

use crate::{command, findings, testbed_libraries};
use serde_json::Value;
use std::fs;
use std::path::Path;

fn install(root: &Path, files: &[&str]) -> Value {
    for file in files {
        let (stem, _) = file.rsplit('/').next().unwrap().split_once(".so.").unwrap();
        let real = format!("{stem}.so.{}", if stem == "librocblas" { 4 } else { 6 });
        let link = root.join(file);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(testbed_libraries().join(real), link).unwrap();
    }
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
            "lib/libamdhip64.so.6",
            "lib/libhiprtc.so.6",
            "lib/librocblas.so.4",
        ],
        [
            "lib64/libamdhip64.so.7",
            "lib64/libhiprtc.so.7",
            "lib64/librocblas.so.5",
        ],
        [
            "lib/x86_64-linux-gnu/libamdhip64.so.6",
            "lib/x86_64-linux-gnu/libhiprtc.so.6",
            "lib/x86_64-linux-gnu/librocblas.so.4",
        ],
        [
            "_rocm_sdk_core/lib/libamdhip64.so.7",
            "_rocm_sdk_core/lib/libhiprtc.so.7",
            "_rocm_sdk_libraries_gfx110X_all/lib/librocblas.so.5",
        ],
    ] {
        let root = tempfile::tempdir().unwrap();
        let found = install(root.path(), &files);
        assert_eq!(
            [0, 1, 2].map(|library| file(&found, library)),
            files.map(|file| root.path().join(file))
        );
    }
}

#[test]
fn a_minimal_install_serves_and_the_newest_is_taken() {
    let root = tempfile::tempdir().unwrap();
    for release in ["core-7.14", "core-10.0"] {
        let hip = format!("{release}/lib/libamdhip64.so.7");
        let found = install(root.path(), &[&hip]);
        assert_eq!(file(&found, 0), root.path().join(hip));
        assert_eq!(found["gpus"][0]["rocblas"], false);
        assert_eq!(found["problems"].as_array().unwrap().len(), 2, "{found}");
    }
}

#[test]
fn libraries_of_another_major_version_are_left_alone() {
    let root = tempfile::tempdir().unwrap();
    let found = install(
        root.path(),
        &["lib/libamdhip64.so.6", "lib/librocblas.so.5"],
    );
    assert_eq!(found["libraries"][2]["file"], Value::Null);
}

#[test]
fn the_program_may_have_a_space_in_its_path() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = folder.path().join("a b");
    fs::hard_link(crate::PROGRAM, &program).unwrap();
    let (usable, found) = findings(std::process::Command::new(program).args(["doctor", "--json"]));
    assert!(usable, "{found}");
}
