//! A small random model of each architecture, as a folder and as the GGUF file made of that.
//!
//! The judge holds Candle's models of both forms to Transformers. So if they agree, the conversion
//! is right. All of this runs on the CPU.

use anyhow::Result;
use candle_core::quantized::{gguf_file, GgmlDType};
use candle_core::{DType, Device, Tensor};
use model_files::convert::{convert, Recipe};
use model_files::folder::ModelFolder;
use model_files::generate::{Generator, Prompt};
use model_files::source::Source;
use serde_json::{json, Value};
use std::collections::HashMap;
use std::fs;
use std::ops::ControlFlow::Continue;
use std::path::{Path, PathBuf};
use tempfile::tempdir;

const WIDTH: usize = 32;
const VOCABULARY: usize = 40;

fn families() -> [Value; 9] {
    let factors = |step: f64| Vec::from_iter((0..4).map(|i| 1. + step * f64::from(i)));
    [
        json!({ "model_type": "llama" }),
        json!({ "model_type": "mistral", "head_dim": 16, "sliding_window": null }),
        json!({ "model_type": "qwen2" }),
        json!({ "model_type": "qwen3", "head_dim": 16, "tie_word_embeddings": true }),
        json!({ "model_type": "qwen3_moe", "head_dim": 16, "num_experts": 4, "num_experts_per_tok": 2,
            "moe_intermediate_size": 256, "norm_topk_prob": true, "decoder_sparse_step": 1 }),
        json!({ "model_type": "gemma3_text", "head_dim": 16, "query_pre_attn_scalar": 16,
            "sliding_window": 4, "sliding_window_pattern": 2, "rope_local_base_freq": 20.0,
            "rope_scaling": { "rope_type": "linear", "factor": 8.0 } }),
        json!({ "model_type": "phi3", "sliding_window": 4 }),
        json!({ "model_type": "phi3", "original_max_position_embeddings": 8, "rope_scaling":
            { "type": "longrope", "short_factor": factors(0.1), "long_factor": factors(2.) } }),
        json!({ "model_type": "mistral", "sliding_window": null, "tie_word_embeddings": true }),
    ]
}

/// The tensors of all architectures at once, since each takes only its own.
fn write_model(path: &Path, family: &Value, prefix: &str) -> Result<()> {
    let mut config = json!({
        "hidden_size": WIDTH, "intermediate_size": 256, "vocab_size": VOCABULARY,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
        "rms_norm_eps": 1e-5, "rope_theta": 50.0, "max_position_embeddings": 64,
    });
    (config.as_object_mut().unwrap()).extend(family.as_object().unwrap().clone());
    let head = config["head_dim"].as_u64().unwrap_or(8) as usize;
    let mut weights = HashMap::new();
    let mut add = |name: String, dims: &[usize]| -> Result<()> {
        let mean = if dims.len() == 1 { 1f32 } else { 0. };
        weights.insert(
            format!("{prefix}{name}"),
            Tensor::randn(mean, 0.2, dims, &Device::Cpu)?,
        );
        Ok(())
    };
    add("model.embed_tokens.weight".into(), &[VOCABULARY, WIDTH])?;
    add("model.norm.weight".into(), &[WIDTH])?;
    if config["tie_word_embeddings"] != true {
        add("lm_head.weight".into(), &[VOCABULARY, WIDTH])?;
    }
    for layer in 0..2 {
        let mut add =
            |name: &str, dims: &[usize]| add(format!("model.layers.{layer}.{name}"), dims);
        for (name, heads) in [("q", 4), ("k", 2), ("v", 2), ("qkv", 8)] {
            add(
                &format!("self_attn.{name}_proj.weight"),
                &[heads * head, WIDTH],
            )?;
            add(&format!("self_attn.{name}_proj.bias"), &[heads * head])?;
            add(&format!("self_attn.{name}_norm.weight"), &[head])?;
        }
        add("self_attn.o_proj.weight", &[WIDTH, 4 * head])?;
        for norm in [
            "input",
            "post_attention",
            "pre_feedforward",
            "post_feedforward",
        ] {
            add(&format!("{norm}_layernorm.weight"), &[WIDTH])?;
        }
        add("mlp.gate.weight", &[4, WIDTH])?;
        add("mlp.gate_up_proj.weight", &[512, WIDTH])?;
        for mlp in (0..4)
            .map(|i| format!("mlp.experts.{i}"))
            .chain(["mlp".into()])
        {
            add(&format!("{mlp}.gate_proj.weight"), &[256, WIDTH])?;
            add(&format!("{mlp}.up_proj.weight"), &[256, WIDTH])?;
            add(&format!("{mlp}.down_proj.weight"), &[WIDTH, 256])?;
        }
    }
    if !prefix.is_empty() {
        config = json!({ "model_type": "gemma3", "text_config": config });
    }
    fs::write(path.join("config.json"), config.to_string())?;
    let tokenizer =
        json!({ "model": { "type": "WordLevel", "vocab": { "a": 0 }, "unk_token": "a" } });
    fs::write(path.join("tokenizer.json"), tokenizer.to_string())?;
    Ok(candle_core::safetensors::save(
        &weights,
        path.join("model.safetensors"),
    )?)
}

fn converted(folder: &Path, recipe: impl Into<Recipe>) -> Result<PathBuf> {
    let file = folder.join("model.gguf");
    convert(|| Ok(ModelFolder(folder.into())), recipe, &file)?;
    Ok(file)
}

fn load(path: &Path) -> Result<Generator> {
    Source::open(path)?.load(DType::F32, &Device::Cpu)
}

fn assert_near(got: &Tensor, expected: &Tensor, case: &Value) -> Result<()> {
    let largest = |x: &Tensor| x.abs()?.max_all()?.to_scalar::<f32>();
    let error = largest(&(got - expected)?)? / largest(expected)?;
    assert!(error < 1e-4, "{error} for {case}");
    Ok(())
}

#[test]
fn a_folder_and_its_file_are_one_model() -> Result<()> {
    let with_images = [(families()[5].clone(), "language_model.")];
    for (family, prefix) in families()
        .map(|one| (one, ""))
        .into_iter()
        .chain(with_images)
    {
        let folder = tempdir()?;
        write_model(folder.path(), &family, prefix)?;
        let mut file = load(&converted(folder.path(), GgmlDType::F32)?)?;
        let mut folder = load(folder.path())?;
        for tokens in [&[3, 1, 4, 1, 5, 9][..], &[2], &[6, 5, 3], &[5]] {
            assert_near(&file.read(tokens)?, &folder.read(tokens)?, &family)?;
        }
    }
    Ok(())
}

#[test]
fn a_later_prompt_reads_only_what_the_cache_lacks() -> Result<()> {
    for family in families() {
        let folder = tempdir()?;
        write_model(folder.path(), &family, "")?;
        for path in [
            converted(folder.path(), GgmlDType::F32)?,
            folder.path().into(),
        ] {
            let mut generator = load(&path)?;
            let mut turn = |tokens: &[u32], cached: usize| -> Result<Vec<u32>> {
                let (tokens, lasting) = (tokens.to_vec(), tokens.len());
                let prompt = Prompt { tokens, lasting };
                let answer = generator.generate(&prompt, 3, |_| Ok(Continue(())))?;
                assert_eq!(answer.cached, cached, "{family}");
                let whole = [prompt.tokens, answer.tokens].concat();
                let logits = generator.read(&whole[whole.len() - 1..])?;
                assert_near(&logits, &load(&path)?.read(&whole)?, &family)?;
                Ok(whole)
            };
            let first = turn(&[3, 1, 4], 0)?;
            let second = [&first[..], &[2, 7, 1]].concat();
            turn(&second, first.len())?;
            // The answer is left out, and the prompt's last token too.
            turn(&[&second[..8], &[8, 2, 8]].concat(), 8)?;
            turn(&[9, 9], 0)?;
        }
    }
    Ok(())
}

#[test]
fn a_matrix_that_a_k_quant_cannot_take_gets_another_type() -> Result<()> {
    use GgmlDType::*;
    let folder = tempdir()?;
    write_model(folder.path(), &families()[4], "")?;
    let recipe: Recipe = "Q4_K_M".parse().map_err(anyhow::Error::msg)?;
    let (header, _) = gguf_file::open(converted(folder.path(), recipe)?)?;
    for (name, dtype) in [
        ("blk.0.ffn_down_exps", Q4K),
        ("blk.1.ffn_down_exps", Q6K),
        ("blk.0.attn_v", Q5_0),
        ("blk.1.attn_v", Q8_0),
        ("blk.0.ffn_gate_inp", F32),
        ("output", Q8_0),
    ] {
        assert_eq!(
            header.tensor_infos[&format!("{name}.weight")].ggml_dtype,
            dtype,
            "{name}"
        );
    }
    assert_eq!(recipe.matrix("attn_q", 0, 2, 40), F16);
    Ok(())
}

#[test]
fn what_cannot_be_run_or_stored_is_named() -> Result<()> {
    for (family, says) in [
        (
            json!({ "model_type": "mamba" }),
            "`mamba` is not supported; these are: llama, mistral,",
        ),
        (
            json!({ "model_type": "gemma3_text", "head_dim": 16 }),
            "query_pre_attn_scalar",
        ),
    ] {
        let folder = tempdir()?;
        write_model(folder.path(), &family, "")?;
        let error = format!(
            "{:#}",
            converted(folder.path(), GgmlDType::F32).unwrap_err()
        );
        assert!(error.contains(says), "{error}");
    }
    Ok(())
}
