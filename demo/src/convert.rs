//! Writes a Llama's safetensors weights as a GGUF file for `quantized_llama`.

use crate::folder::ModelFolder;
use crate::new_file::NewFile;
use crate::{chat, gguf};
use anyhow::{ensure, Context, Result};
use candle_core::quantized::gguf_file::{self, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Shape, Tensor};
use candle_transformers::models::llama::Config;
use std::io::{BufWriter, Write};
use std::path::Path;

/// Matrices become `dtype`, and norms stay f32. It never replaces a file, nor leaves half of one.
pub fn convert(folder: &ModelFolder, dtype: GgmlDType, output: &Path) -> Result<()> {
    let cannot_write = || format!("cannot write {}", output.display());
    let new = NewFile::create(output).with_context(cannot_write)?;
    let config = folder.llama_config()?;
    ensure!(
        config.rope_scaling.is_none(),
        "the model scales its RoPE, which Candle's quantized Llama does not"
    );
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
    let tokenizer = folder.tokenizer()?.to_string(false);
    let tokenizer = tokenizer.map_err(anyhow::Error::from_boxed)?;
    let mut metadata = vec![
        (gguf::ARCHITECTURE, Value::String("llama".into())),
        (gguf::TOKENIZER_JSON, Value::String(tokenizer)),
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
    let ends = folder.end_tokens()?.into_iter().map(Value::U32);
    metadata.extend(gguf::END_TOKENS.into_iter().zip(ends));
    let first = config.bos_token_id;
    metadata.extend(first.map(|id| (gguf::FIRST_TOKEN, Value::U32(id))));
    if let Some(template) = chat::template(&folder.chat_config()?) {
        metadata.push((gguf::CHAT_TEMPLATE, Value::String(template.into())));
    }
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
    Ok(tensors)
}

/// RoPE turns a head's two halves together in the source, and neighbouring rows in GGUF.
fn interleave_halves(matrix: &Tensor, head: usize) -> candle_core::Result<Tensor> {
    let halves = matrix.reshape(((), 2, head / 2, matrix.dim(1)?))?;
    halves.transpose(1, 2)?.reshape(matrix.shape())
}
