//! `run` and `gguf`, on a small Llama.

use crate::tiny_llama::model;
use crate::{command, text, PROGRAM};
use std::fs;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Output};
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

fn chat(model: &Path, options: &str, typed: &str) -> Output {
    piped(model, &format!("--chat {options}"), typed)
}

fn piped(model: &Path, options: &str, typed: &str) -> Output {
    let mut run = command(&format!("run . --tokens 2 {options}"));
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(typed.as_bytes()).unwrap();
    input.rewind().unwrap();
    run.current_dir(model).stdin(input).output().unwrap()
}

#[test]
fn a_chat_keeps_its_turns_and_its_cache() {
    let model = model();
    let output = chat(model.path(), "--system c", "b\nc a\n/clear\nb\n/bye\nb\n");
    assert!(output.status.success(), "{output:?}");
    let answers = Vec::from_iter(text(&output.stdout).lines());
    assert_eq!((answers.len(), answers[2]), (3, answers[0]));
    // The template's word, the system prompt, the first turn, and its answer but the last token.
    assert!(
        text(&output.stderr).contains("after 4 cached: 3 tokens"),
        "{output:?}"
    );

    let mut at_once = command("run . --cpu --tokens 2 --prompt");
    at_once.arg(format!("c b {} c a", answers[0]));
    let at_once = at_once.current_dir(&model).output().unwrap();
    assert_eq!(text(&at_once.stdout).trim_end(), answers[1]);

    let output = chat(model.path(), "--cpu", &"a b c\n".repeat(5));
    assert!(!output.status.success() && text(&output.stderr).contains("context holds 16"));
}

#[test]
fn a_system_prompt_that_the_template_would_drop_is_refused() {
    let model = model();
    fs::write(
        model.path().join("chat_template.jinja"),
        "{{ messages[-1].content }}",
    )
    .unwrap();
    let output = chat(model.path(), "--cpu --system c", "b\n");
    assert!(
        text(&output.stderr).contains("no place for a system prompt"),
        "{output:?}"
    );
}

#[test]
fn a_seed_repeats_a_drawn_text() {
    let model = model();
    let drawn = |options: &str| {
        let mut run = command(&format!("run . --prompt b --tokens 12 {options}"));
        let output = run.current_dir(&model).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    };
    let first = drawn("--temperature 9 --seed 1");
    assert_eq!(drawn("--temperature 9 --seed 1"), first);
    assert_ne!(drawn("--temperature 9 --seed 2"), first);
    for narrow in ["--temperature 9 --top-p 0.01", "--top-p 1e-50"] {
        assert_eq!(drawn(narrow), drawn("--seed 3"));
    }
}

#[test]
fn what_is_piped_in_is_the_prompt() {
    let model = model();
    let output = piped(model.path(), "--cpu", "\u{feff}c\r\nb\r\n");
    assert!(
        output.status.success() && text(&output.stderr).contains("> c\nb\n"),
        "{output:?}"
    );
    let output = piped(model.path(), "--cpu", &"b ".repeat(3 << 20));
    assert!(text(&output.stderr).contains("under 4 MiB"), "{output:?}");
}

#[test]
fn an_answer_ends_at_the_tokenizers_end_token() {
    let model = model();
    let answer = || text(&piped(model.path(), "--cpu", "b").stdout).to_owned();
    let whole = answer();
    let first = whole.split_whitespace().next().unwrap();
    let config = format!(r#"{{ "eos_token": "{first}" }}"#);
    fs::write(model.path().join("tokenizer_config.json"), config).unwrap();
    assert_eq!(answer(), "\n");
}

#[test]
fn with_no_gpu_the_error_offers_the_cpu() {
    let model = model();
    let mut run = command("run . --prompt b");
    let output = run.env("HIP_VISIBLE_DEVICES", "-1").current_dir(&model);
    let output = output.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(text(&output.stderr).contains("--cpu runs"), "{output:?}");
}
