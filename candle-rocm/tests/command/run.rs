//! `run` and `gguf`, on a small Llama.

use crate::tiny_llama::model;
use crate::{command, text, PROGRAM};
use std::fs;
use std::process::Command;
use tempfile::tempdir;

#[test]
fn a_folder_and_its_conversion_give_the_cpus_text() {
    let model = model();
    let succeeds = |arguments| {
        let output = command(arguments).current_dir(&model).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        text(&output.stdout).to_owned()
    };
    let expected = succeeds("run . --prompt b --tokens 4 --cpu");
    assert_eq!(expected.split_whitespace().count(), 4);
    assert_eq!(succeeds("run . --prompt b --tokens 4 --compare"), expected);
    succeeds("gguf . --type f32 --output a.gguf");
    assert_eq!(succeeds("run a.gguf --prompt b --tokens 4"), expected);
}

#[test]
fn a_template_that_takes_all_the_memory_is_refused() {
    let model = model();
    let doubling = "{% set n = namespace(x='ab') %}{% for i in range(60) %}{% set n.x = n.x ~ n.x %}{% endfor %}";
    fs::write(model.path().join("chat_template.jinja"), doubling).unwrap();
    let output = command("run --cpu").arg(model.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        text(&output.stderr).contains("more than 256 MiB"),
        "{output:?}"
    );
}

/// The limit on file size ends the process with a signal, in the middle of its writing.
#[test]
fn an_interrupted_conversion_leaves_nothing() {
    let (model, out) = (model(), tempdir().unwrap());
    let script = r#"ulimit -c 0; ulimit -f 4; exec "$0" gguf "$1" --output "$2""#;
    let mut shell = Command::new("sh");
    shell
        .args(["-c", script, PROGRAM])
        .args([model.path(), &out.path().join("a.gguf")]);
    assert_eq!(shell.status().unwrap().code(), None);
    assert_eq!(fs::read_dir(&out).unwrap().count(), 0);
}
