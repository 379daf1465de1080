//! A GPU that the build embedded no kernels for.

use crate::{doctor_with_mounts, text};
use std::fs;
use std::path::Path;
use std::process::{Child, Stdio};

fn start(cache: &Path, mounts: &[&str]) -> Child {
    let mut doctor = doctor_with_mounts(mounts);
    doctor
        .env("CANDLE_SIM_ARCH", "gfx1032")
        .env("CANDLE_ROCM_CACHE_DIR", cache);
    doctor
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// How often it said so.
fn compiled(doctor: Child) -> usize {
    let output = doctor.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    text(&output.stderr)
        .matches("compiling kernels for gfx1032")
        .count()
}

#[test]
fn the_cache_saves_compiling_and_its_faults_do_no_harm() {
    let folder = tempfile::tempdir().unwrap();
    let (cache, name) = (folder.path(), folder.path().to_str().unwrap());
    let files = || {
        Vec::from_iter(
            fs::read_dir(cache)
                .unwrap()
                .map(|file| file.unwrap().path()),
        )
    };

    let (read_only, full) = (
        ["--ro-bind", name, name],
        ["--size", "4096", "--tmpfs", name],
    );
    assert_eq!(
        [start(cache, &read_only), start(cache, &full)].map(compiled),
        [1, 1]
    );
    assert!(files().is_empty());

    let at_once = [start(cache, &[]), start(cache, &[])];
    assert!(at_once.map(compiled).contains(&1));
    let [entry] = &files()[..] else {
        panic!("{:?}", files())
    };
    assert_eq!(compiled(start(cache, &read_only)), 0);

    let mut damaged = fs::read(entry).unwrap();
    damaged[100] ^= 1;
    fs::write(entry, damaged).unwrap();
    assert_eq!(compiled(start(cache, &[])), 1);
    assert_eq!(compiled(start(cache, &[])), 0);
}
