//! Converting a small random Llama, and reading the file. All of it runs on the CPU.

use anyhow::Result;
use candle_core::quantized::gguf_file::{self, Value};
use candle_core::quantized::GgmlDType;
use candle_core::{DType, Device, Tensor};
use candle_nn::{VarBuilder, VarMap};
use candle_transformers::models::llama::Llama;
use model_files::chat::{prompt_tokens, Template};
use model_files::convert::convert;
use model_files::folder::ModelFolder;
use model_files::gguf::GgufFile;
use model_files::source::Source;
use serde_json::json;
use std::fs::{self, File};
use std::ops::ControlFlow::Continue;
use std::path::Path;
use tempfile::tempdir;

fn write_model(path: &Path) -> Result<ModelFolder> {
    let config = json!({
        "hidden_size": 32, "intermediate_size": 64, "vocab_size": 5, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-5,
        "rope_theta": 50.0, "rope_scaling": { "rope_type": "llama3", "factor": 8.0,
            "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32 },
        "max_position_embeddings": 16, "bos_token_id": 0, "eos_token_id": 1,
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

fn tokens(source: &Source, text: &str) -> Result<Vec<u32>> {
    let tokenizer = source.tokenizer()?;
    prompt_tokens(
        &tokenizer,
        source.template(&tokenizer)?.as_ref(),
        text,
        Template::render_all,
    )
}

fn logits(path: &Path) -> Result<Tensor> {
    let source = Source::open(path)?;
    let prompt = tokens(&source, "b a b c")?;
    assert_eq!(prompt, [0, 3, 2, 3, 4, 1]);
    source.load(DType::F32, &Device::Cpu)?.read(&prompt)
}

fn assert_error<T>(outcome: Result<T>, says: &str) {
    let message = format!("{:#}", outcome.err().expect("an error"));
    assert!(message.contains(says), "{message}");
}

#[test]
fn an_f32_file_is_the_same_model() -> Result<()> {
    let scratch = tempdir()?;
    let file = scratch.path().join("model.gguf");
    convert(|| write_model(scratch.path()), GgmlDType::F32, &file)?;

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
    let to = |dtype, name: &str| {
        convert(
            || Ok(ModelFolder(folder.0.clone())),
            dtype,
            &scratch.path().join(name),
        )
    };
    fs::write(folder.0.join("model.safetensors"), "damaged")?;
    assert_error(to(GgmlDType::Q4K, "a.gguf"), "cannot read the weights");
    assert_error(to(GgmlDType::Q4K, "no/a.gguf"), "cannot write");
    assert_error(to(GgmlDType::Q4_0, "config.json"), "exists already");
    assert_eq!(fs::read_dir(scratch.path())?.count(), 4);
    folder.llama_config().map(drop)
}

#[test]
fn a_file_stops_at_each_of_the_models_end_tokens() -> Result<()> {
    let scratch = tempdir()?;
    write_model(scratch.path())?;
    fs::write(
        scratch.path().join("generation_config.json"),
        r#"{"eos_token_id": [4, 3, 2, 0]}"#,
    )?;
    let file = scratch.path().join("model.gguf");
    convert(
        || Ok(ModelFolder(scratch.path().into())),
        GgmlDType::F32,
        &file,
    )?;
    assert_eq!(GgufFile::open(&file)?.end_tokens(), [1, 4, 3, 2, 0]);
    let mut generator = Source::open(&file)?.load(DType::F32, &Device::Cpu)?;
    assert_eq!(
        generator
            .generate(&vec![2, 3].into(), 9, |_| Ok(Continue(())))?
            .tokens
            .len(),
        1
    );
    Ok(())
}

/// The first release wrote two end tokens under llama.cpp's keys, and no list of them.
#[test]
fn a_file_of_the_first_release_opens_whole() -> Result<()> {
    let scratch = tempdir()?;
    let (new, old) = (
        scratch.path().join("new.gguf"),
        scratch.path().join("old.gguf"),
    );
    convert(|| write_model(scratch.path()), GgmlDType::Q8_0, &new)?;
    let (mut header, mut reader) = gguf_file::open(&new)?;
    header.metadata.remove("tokenizer.ggml.eos_token_ids");
    header
        .metadata
        .insert("tokenizer.ggml.eot_token_id".into(), Value::U32(4));
    let names = Vec::from_iter(header.tensor_infos.keys().map(String::as_str));
    let tensors = names
        .iter()
        .map(|name| header.tensor(&mut reader, name, &Device::Cpu));
    let tensors = tensors.collect::<Result<Vec<_>, _>>()?;
    let metadata = Vec::from_iter(header.metadata.iter().map(|(key, value)| (&**key, value)));
    gguf_file::write(
        &mut File::create(&old)?,
        &metadata,
        &Vec::from_iter(names.into_iter().zip(&tensors)),
    )?;
    assert_eq!(GgufFile::open(&old)?.end_tokens(), [1, 4]);
    assert_eq!(
        logits(&old)?.to_vec1::<f32>()?,
        logits(&new)?.to_vec1::<f32>()?
    );
    Ok(())
}

#[test]
fn a_file_of_another_architecture_is_refused() -> Result<()> {
    let scratch = tempdir()?;
    let path = scratch.path().join("model.gguf");
    fs::write(&path, "not a model")?;
    assert_error(Source::open(&path), "as a GGUF file");
    let kind = Value::String("bert".into());
    let metadata = [("general.architecture", &kind)];
    gguf_file::write(&mut File::create(&path)?, &metadata, &[])?;
    assert_error(
        Source::open(&path),
        "`bert` is not supported; these are: llama, qwen2, qwen3, qwen3moe, gemma3, phi3",
    );
    Ok(())
}

#[test]
fn other_converters_files_use_their_vocabulary_or_a_tokenizer_beside_them() -> Result<()> {
    let scratch = tempdir()?;
    let path = scratch.path().join("model.gguf");
    let texts = |all: &[&str]| Value::Array(all.iter().map(|&s| Value::String(s.into())).collect());
    let of_kind = |kind: &str| -> Result<Vec<u32>> {
        let metadata = [
            ("tokenizer.ggml.model", &Value::String(kind.into())),
            ("tokenizer.ggml.tokens", &texts(&["Ġ", "a", "Ġa"])),
            ("tokenizer.ggml.merges", &texts(&["Ġ a"])),
        ];
        gguf_file::write(&mut File::create(&path)?, &metadata, &[])?;
        tokens(&Source::open(&path)?, " aa")
    };
    assert_eq!(of_kind("gpt2")?, [2, 1]);
    assert_error(of_kind("t5"), "a tokenizer.json beside it");
    write_model(scratch.path())?;
    assert_eq!(of_kind("t5")?, [4]);
    Ok(())
}
