//! What the tests of `fork` and `dist` share.

use candle_overlay::VERSION;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A program that sees neither the user's git settings nor the repository of a running hook.
pub fn program(name: &str, folder: &Path) -> Command {
    let mut command = Command::new(name);
    for (variable, _) in std::env::vars_os() {
        if variable.to_string_lossy().starts_with("GIT_") {
            command.env_remove(variable);
        }
    }
    command.env("GIT_CONFIG_GLOBAL", "/dev/null");
    command.env("GIT_CONFIG_NOSYSTEM", "1");
    command.current_dir(folder);
    command
}

pub fn xtask(folder: &Path) -> Command {
    program(env!("CARGO_BIN_EXE_xtask"), folder)
}

#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{log}");
    String::from_utf8(output.stdout).unwrap()
}

/// Makes the tarball in `folder`, and unpacks it there.
pub fn unpacked_tarball(folder: &Path) -> PathBuf {
    let tarball = succeeds(xtask(folder).arg("dist").env("CARGO_TARGET_DIR", folder));
    succeeds(program("tar", folder).args(["xf", tarball.trim_end()]));
    folder.join(format!("candle-rocm-{VERSION}"))
}

/// `testbed/worker` in `folder`, patched against the fork, with the checkout's other versions.
pub fn worker(folder: &Path, fork: &Path) -> PathBuf {
    let (source, worker) = (checkout().join("testbed/worker"), folder.join("worker"));
    let mut manifest = fs::read_to_string(source.join("manifest.toml")).unwrap();
    manifest += "\n[patch.crates-io]\n";
    for name in ["core", "flash-attn", "nn", "transformers"] {
        let path = fork.join(format!("candle-{name}"));
        manifest += &format!("candle-{name} = {{ path = {path:?} }}\n");
    }
    let sources = candle_overlay::Tree::read(&source.join("src")).unwrap();
    sources.write(&worker.join("src")).unwrap();
    fs::write(worker.join("Cargo.toml"), manifest).unwrap();
    fs::copy(checkout().join("Cargo.lock"), worker.join("Cargo.lock")).unwrap();
    worker
}
