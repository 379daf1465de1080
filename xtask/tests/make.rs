//! What reaches `cargo xtask` from make's variables.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

/// The arguments that cargo gets, one to a line.
fn make(arguments: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let cargo = folder.path().join("cargo");
    fs::write(&cargo, "#!/bin/sh\nprintf '%s\\n' \"$@\"\n").unwrap();
    fs::set_permissions(&cargo, fs::Permissions::from_mode(0o755)).unwrap();
    let output = Command::new("make")
        .env_clear()
        .env("PATH", format!("{}:/usr/bin:/bin", folder.path().display()))
        .current_dir(folder.path())
        .arg("--file")
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../Makefile"))
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(!folder.path().join("ran").exists(), "{arguments:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn values_arrive_as_they_were_typed() {
    let text = r#"model$v2 $(shell touch ran) `touch ran` 'a" #b, %c\"#;
    for (target, variable, option) in [
        ("gguf", "OUT", "--output="),
        ("gguf", "MODEL", "--model="),
        ("gguf", "TYPE", "--type="),
        ("run", "MODEL", "--model="),
        ("run", "PROMPT", "--prompt="),
        ("run", "TOKENS", "--tokens="),
        ("run", "DTYPE", "--dtype="),
        ("run", "SIMULATE", "--simulate="),
        ("run", "COMPARE", "--compare="),
        ("run", "ADAPTER", "--adapter="),
        ("finetune", "MODEL", "--model="),
        ("finetune", "DATA", "--data="),
        ("finetune", "OUT", "--output="),
        ("finetune", "STEPS", "--steps="),
        ("finetune", "DTYPE", "--dtype="),
        ("finetune", "SIMULATE", "--simulate="),
        ("example", "NAME", ""),
        ("example", "FEATURES", "--features="),
    ] {
        let given = make(&[target, "OUT=a", "NAME=b", &format!("{variable}={text}")]);
        assert!(given.contains(&format!("\n{option}{text}\n")), "{given}");
    }
}

#[test]
fn the_shell_splits_an_examples_arguments() {
    let given = make(&["example", "NAME=bert", "ARGS=--prompt 'for $5'"]);
    assert!(given.ends_with("\n--\n--prompt\nfor $5\n"), "{given}");
}
