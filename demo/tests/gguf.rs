//! Converting a small random Llama, and reading the file. All of it runs on the CPU.

use anyhow::Result;
use candle_core::quantized::gguf_file::{self, Value};
use candle_core::quantized::GgmlDType;
use candle_core::{DType, Device, Tensor};
use candle_nn::{VarBuilder, VarMap};
use candle_rocm_demo::convert::convert;
use candle_rocm_demo::folder::ModelFolder;
use candle_rocm_demo::source::Source;
use candle_transformers::models::llama::Llama;
use serde_json::json;
use std::fs::{self, File};
use std::path::Path;
use tempfile::tempdir;

fn write_model(path: &Path) -> Result<ModelFolder> {
    let config = json!({
        "hidden_size": 32, "intermediate_size": 64, "vocab_size": 5, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-5,
        "rope_theta": 50.0, "max_position_embeddings": 16, "bos_token_id": 0, "eos_token_id": 1,
    });
    let vocabulary = json!({ "first": 0, "last": 1, "a": 2, "b": 3, "c": 4 });
    let tokenizer = json!({
        "model": { "type": "WordLevel", "vocab": vocabulary, "unk_token": "c" },
        "pre_tokenizer": { "type": "Whitespace" },
    });
    let chat = json!({
        "chat_template": "{{ bos_token }} {{ messages[0].content }} {{ eos_token }}",
        "bos_token": "first", "eos_token": "last",
    });
    for (name, json) in [
        ("config", config),
        ("tokenizer", tokenizer),
        ("tokenizer_config", chat),
    ] {
        fs::write(path.join(format!("{name}.json")), json.to_string())?;
    }
    let (folder, weights) = (ModelFolder(path.to_owned()), VarMap::new());
    let random = VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu);
    Llama::load(random, &folder.llama_config()?)?;
    weights.save(path.join("model.safetensors"))?;
    Ok(folder)
}

fn assert_error<T>(outcome: Result<T>, says: &str) {
    let message = format!("{:#}", outcome.err().expect("an error"));
    assert!(message.contains(says), "{message}");
}

#[test]
fn an_f32_file_is_the_same_model() -> Result<()> {
    let scratch = tempdir()?;
    let file = scratch.path().join("model.gguf");
    convert(&write_model(scratch.path())?, GgmlDType::F32, &file)?;
    let logits = |path: &Path| -> Result<Tensor> {
        let source = Source::open(path)?;
        let prompt = source.prompt_tokens(&source.tokenizer()?, "b a b c")?;
        assert_eq!(prompt, [0, 3, 2, 3, 4, 1]);
        source.load(DType::F32, &Device::Cpu)?.logits(&prompt, 0)
    };
    let want = logits(scratch.path())?;
    fs::remove_file(scratch.path().join("tokenizer.json"))?;
    let error = (logits(&file)? - want)?;
    assert!(
        error.abs()?.sum_all()?.to_scalar::<f32>()? < 1e-3,
        "{error}"
    );
    Ok(())
}

#[test]
fn a_failed_conversion_leaves_the_folder_as_it_was() -> Result<()> {
    let scratch = tempdir()?;
    let folder = write_model(scratch.path())?;
    let to = |dtype, name: &str| convert(&folder, dtype, &scratch.path().join(name));
    assert_error(to(GgmlDType::Q4K, "a.gguf"), "Q4K of model.embed_tokens");
    assert_error(to(GgmlDType::Q4K, "no/a.gguf"), "cannot write");
    assert_error(to(GgmlDType::Q4_0, "config.json"), "exists already");
    assert_eq!(fs::read_dir(scratch.path())?.count(), 4);
    folder.llama_config().map(drop)
}

/// The limit on file size ends the process with a signal, in the middle of its writing.
#[test]
fn an_interrupted_conversion_leaves_nothing() -> Result<()> {
    let (model, out) = (tempdir()?, tempdir()?);
    write_model(model.path())?;
    let status = std::process::Command::new("sh")
        .args([
            "-c",
            r#"ulimit -c 0; ulimit -f 4; exec "$0" --model "$1" --output "$2""#,
        ])
        .arg(env!("CARGO_BIN_EXE_convert"))
        .args([model.path(), &out.path().join("a.gguf")])
        .status()?;
    assert_eq!(status.code(), None);
    assert_eq!(fs::read_dir(out.path())?.count(), 0);
    Ok(())
}

#[test]
fn a_file_that_is_not_a_llama_is_refused() -> Result<()> {
    let scratch = tempdir()?;
    let path = scratch.path().join("model.gguf");
    fs::write(&path, "not a model")?;
    assert_error(Source::open(&path), "as a GGUF file");
    let kind = Value::String("bert".into());
    let metadata = [("general.architecture", &kind)];
    gguf_file::write(&mut File::create(&path)?, &metadata, &[])?;
    assert_error(Source::open(&path), "not `bert`");
    Ok(())
}

#[test]
fn other_converters_files_use_their_vocabulary_or_a_tokenizer_beside_them() -> Result<()> {
    let scratch = tempdir()?;
    let path = scratch.path().join("model.gguf");
    let texts = |all: &[&str]| Value::Array(all.iter().map(|&s| Value::String(s.into())).collect());
    let tokens = |kind: &str| -> Result<Vec<u32>> {
        let metadata = [
            ("tokenizer.ggml.model", &Value::String(kind.into())),
            ("tokenizer.ggml.tokens", &texts(&["Ġ", "a", "Ġa"])),
            ("tokenizer.ggml.merges", &texts(&["Ġ a"])),
        ];
        gguf_file::write(&mut File::create(&path)?, &metadata, &[])?;
        let source = Source::open(&path)?;
        source.prompt_tokens(&source.tokenizer()?, " aa")
    };
    assert_eq!(tokens("gpt2")?, [2, 1]);
    assert_error(tokens("llama"), "tokenizer.json cannot be read");
    write_model(scratch.path())?;
    assert_eq!(tokens("llama")?, [4]);
    Ok(())
}
