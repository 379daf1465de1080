//! `run` and `gguf`, on a small random Llama.

use crate::{command, text, PROGRAM};
use candle_core::{DType, Device};
use candle_nn::{VarBuilder, VarMap};
use candle_transformers::models::llama::Llama;
use model_files::folder::ModelFolder;
use serde_json::json;
use std::fs;
use std::process::Command;
use tempfile::{tempdir, TempDir};

fn model() -> TempDir {
    let folder = tempdir().unwrap();
    let config = json!({
        "hidden_size": 32, "intermediate_size": 64, "vocab_size": 3, "num_hidden_layers": 1,
        "num_attention_heads": 2, "rms_norm_eps": 1e-5, "max_position_embeddings": 16,
    });
    let tokenizer = json!({
        "model": { "type": "WordLevel", "vocab": { "a": 0, "b": 1, "c": 2 }, "unk_token": "c" },
        "pre_tokenizer": { "type": "Whitespace" },
    });
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    fs::write(
        folder.path().join("chat_template.jinja"),
        "a {{ messages[0].content }}",
    )
    .unwrap();
    let (config, weights) = (
        ModelFolder(folder.path().into()).llama_config().unwrap(),
        VarMap::new(),
    );
    Llama::load(
        VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu),
        &config,
    )
    .unwrap();
    weights
        .save(folder.path().join("model.safetensors"))
        .unwrap();
    folder
}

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
