//! Writes a Llama's safetensors weights as a GGUF file for `quantized_llama`.

use crate::folder::ModelFolder;
use crate::gguf;
use crate::new_file::NewFile;
use anyhow::{Context, Result};
use candle_core::quantized::gguf_file::{self, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Shape, Tensor};
use candle_transformers::models::llama::{Config, Llama3RopeType};
use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::io::{BufWriter, Write};
use std::path::Path;

/// Matrices become `dtype`, and norms stay f32. It never replaces a file, nor leaves half of one.
/// `folder` may download, so it is called once the output is known to be writable.
pub fn convert(
    folder: impl FnOnce() -> Result<ModelFolder>,
    dtype: GgmlDType,
    output: &Path,
) -> Result<()> {
    let cannot_write = || format!("cannot write {}", output.display());
    let new = NewFile::create(output).with_context(cannot_write)?;
    let folder = &folder()?;
    let config = folder.llama_config()?;

    let (metadata, tensors) = (metadata(folder, &config)?, tensors(folder, &config, dtype)?);
    let metadata: Vec<_> = metadata.iter().map(|(key, value)| (*key, value)).collect();
    let tensors: Vec<_> = tensors.iter().map(|(name, t)| (&**name, t)).collect();
    let write = || -> Result<()> {
        let mut file = BufWriter::new(&new.file);
        gguf_file::write(&mut file, &metadata, &tensors)?;
        Ok(file.flush()?)
    };
    write().with_context(cannot_write)?;
    new.finish().with_context(cannot_write)
}

fn metadata(folder: &ModelFolder, config: &Config) -> Result<Vec<(&'static str, Value)>> {
    let heads = config.num_attention_heads;
    let head = config.hidden_size.checked_div(heads);
    let tokenizer = folder.tokenizer()?;
    let json = tokenizer
        .to_string(false)
        .map_err(anyhow::Error::from_boxed)?;
    let mut metadata = vec![
        (gguf::ARCHITECTURE, Value::String("llama".into())),
        (gguf::TOKENIZER_JSON, Value::String(json)),
        ("llama.rope.freq_base", Value::F32(config.rope_theta)),
        (
            "llama.attention.layer_norm_rms_epsilon",
            Value::F32(config.rms_norm_eps as f32),
        ),
    ];
    for (key, count) in [
        (gguf::CONTEXT, config.max_position_embeddings),
        ("llama.block_count", config.num_hidden_layers),
        ("llama.embedding_length", config.hidden_size),
        ("llama.feed_forward_length", config.intermediate_size),
        ("llama.attention.head_count", heads),
        ("llama.attention.head_count_kv", config.num_key_value_heads),
        (
            "llama.rope.dimension_count",
            head.context("the model has no heads")?,
        ),
    ] {
        metadata.push((key, Value::U32(count.try_into()?)));
    }
    let ends = folder.end_tokens()?;
    let mut ids = BTreeMap::from_iter(gguf::END_TOKENS.into_iter().zip(ends.iter().copied()));
    ids.extend(
        config
            .bos_token_id
            .map(|id| (gguf::SPECIAL_TOKENS[0].1, id)),
    );
    if let Some(template) = folder.template()? {
        // The template must find the tokens that it had in the folder.
        for (name, key) in gguf::SPECIAL_TOKENS {
            let id = template
                .tokens
                .get(name)
                .and_then(|text| tokenizer.token_to_id(text));
            ids.extend(id.map(|id| (key, id)));
        }
        metadata.push((gguf::CHAT_TEMPLATE, Value::String(template.source)));
    }
    metadata.extend(ids.into_iter().map(|(key, id)| (key, Value::U32(id))));
    metadata.push((
        gguf::ALL_END_TOKENS,
        Value::Array(ends.into_iter().map(Value::U32).collect()),
    ));
    Ok(metadata)
}

fn tensors(
    folder: &ModelFolder,
    config: &Config,
    dtype: GgmlDType,
) -> Result<Vec<(String, QTensor)>> {
    let weights = folder.weights(DType::F32, &Device::Cpu)?;
    let (width, hidden) = (config.hidden_size, config.intermediate_size);
    let head = width / config.num_attention_heads;
    let shared = head * config.num_key_value_heads;
    let mut tensors = Vec::new();
    let mut add = |name: &str, source: &str, dims: &[usize]| -> Result<()> {
        let mut tensor = weights.get(Shape::from(dims), &format!("{source}.weight"))?;
        if name.ends_with("attn_q") || name.ends_with("attn_k") {
            tensor = interleave_halves(&tensor, head)?;
        }
        let dtype = if dims.len() == 1 {
            GgmlDType::F32
        } else {
            dtype
        };
        let quantized = QTensor::quantize(&tensor, dtype)
            .with_context(|| format!("cannot make {dtype:?} of {source}"))?;
        tensors.push((format!("{name}.weight"), quantized));
        Ok(())
    };
    add(
        "token_embd",
        "model.embed_tokens",
        &[config.vocab_size, width],
    )?;
    if !config.tie_word_embeddings {
        add("output", "lm_head", &[config.vocab_size, width])?;
    }
    add("output_norm", "model.norm", &[width])?;
    for layer in 0..config.num_hidden_layers {
        for (name, source, dims) in [
            ("attn_norm", "input_layernorm", &[width][..]),
            ("attn_q", "self_attn.q_proj", &[width, width]),
            ("attn_k", "self_attn.k_proj", &[shared, width]),
            ("attn_v", "self_attn.v_proj", &[shared, width]),
            ("attn_output", "self_attn.o_proj", &[width, width]),
            ("ffn_norm", "post_attention_layernorm", &[width]),
            ("ffn_gate", "mlp.gate_proj", &[hidden, width]),
            ("ffn_up", "mlp.up_proj", &[hidden, width]),
            ("ffn_down", "mlp.down_proj", &[width, hidden]),
        ] {
            let source = format!("model.layers.{layer}.{source}");
            add(&format!("blk.{layer}.{name}"), &source, dims)?;
        }
    }
    if let Some(factors) = rope_factors(config, head) {
        let factors = Tensor::new(factors, &Device::Cpu)?;
        tensors.push((
            "rope_freqs.weight".into(),
            QTensor::quantize(&factors, GgmlDType::F32)?,
        ));
    }
    Ok(tensors)
}

/// By how much each of a head's waves is slowed: not at all if it turned often within the original
/// context, fully if it turned seldom, and by a blend between the two. `None` if there is no scaling.
pub fn rope_factors(config: &Config, head: usize) -> Option<Vec<f32>> {
    let scaling = config.rope_scaling.as_ref();
    let scaling = scaling.filter(|s| matches!(s.rope_type, Llama3RopeType::Llama3))?;
    let [few, many, full] = [
        scaling.low_freq_factor,
        scaling.high_freq_factor,
        scaling.factor,
    ]
    .map(f64::from);
    let factor = |index: usize| {
        let wavelength = TAU * f64::from(config.rope_theta).powf(index as f64 / head as f64);
        let turns = scaling.original_max_position_embeddings as f64 / wavelength;
        let kept = ((turns - few) / (many - few)).clamp(0., 1.);
        (kept + (1. - kept) / full).recip() as f32
    };
    Some((0..head).step_by(2).map(factor).collect())
}

/// RoPE turns a head's two halves together in the source, and neighbouring rows in GGUF.
pub fn interleave_halves(matrix: &Tensor, head: usize) -> candle_core::Result<Tensor> {
    let halves = matrix.reshape(((), 2, head / 2, matrix.dim(1)?))?;
    halves.transpose(1, 2)?.reshape(matrix.shape())
}
