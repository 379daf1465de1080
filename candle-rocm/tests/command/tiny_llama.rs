//! A small Llama whose words are a, b and c. A stored checkpoint knows its files by their hash.

use candle_core::{DType, Device, Tensor};
use candle_nn::{VarBuilder, VarMap};
use candle_transformers::models::llama::Llama;
use model_files::folder::ModelFolder;
use std::fs;
use tempfile::{tempdir, TempDir};

const CONFIG: &str = r#"{
    "hidden_size": 32, "intermediate_size": 64, "vocab_size": 3, "num_hidden_layers": 1,
    "num_attention_heads": 2, "rms_norm_eps": 1e-5, "max_position_embeddings": 16
}"#;
const TOKENIZER: &str = r#"{
    "model": { "type": "WordLevel", "vocab": { "a": 0, "b": 1, "c": 2 }, "unk_token": "c" },
    "pre_tokenizer": { "type": "Whitespace" }
}"#;

pub fn model() -> TempDir {
    let folder = tempdir().unwrap();
    for (name, text) in [
        ("config.json", CONFIG),
        ("tokenizer.json", TOKENIZER),
        (
            "chat_template.jinja",
            "a{% for m in messages %} {{ m.content }}{% endfor %}",
        ),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let config = ModelFolder(folder.path().into()).llama_config().unwrap();
    let weights = VarMap::new();
    Llama::load(
        VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu),
        &config,
    )
    .unwrap();
    for (name, weight) in weights
        .data()
        .lock()
        .unwrap()
        .iter()
        .filter(|(_, w)| w.rank() == 2)
    {
        let salt: usize = name.bytes().map(usize::from).sum();
        let values = (salt..).map(|at| ((at * at * 31 + at) % 1009) as f32 / 2048. - 0.25);
        let values = Tensor::from_iter(values.take(weight.elem_count()), &Device::Cpu).unwrap();
        weight
            .set(&values.reshape(weight.shape()).unwrap())
            .unwrap();
    }
    for norm in weights
        .all_vars()
        .iter()
        .filter(|weight| weight.rank() == 1)
    {
        norm.set(&norm.ones_like().unwrap()).unwrap();
    }
    weights
        .save(folder.path().join("model.safetensors"))
        .unwrap();
    folder
}
