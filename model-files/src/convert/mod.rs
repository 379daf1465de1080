//! Writes a model's safetensors weights as a GGUF file, for Candle and for llama.cpp.

mod layout;
mod recipe;
mod rope;
mod vocabulary;

pub use recipe::Recipe;
pub use rope::{interleave_halves, rope_factors};

use crate::architecture::Architecture;
use crate::folder::ModelFolder;
use crate::gguf;
use crate::new_file::NewFile;
use anyhow::{Context, Result};
use candle_core::quantized::gguf_file::{self, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use indicatif::ProgressIterator;
use layout::Layout;
use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::path::Path;
use tokenizers::Tokenizer;

type Metadata = BTreeMap<String, Value>;

/// It never replaces a file, nor leaves half of one. `folder` may download, so it is called once
/// the output is known to be writable.
pub fn convert(
    folder: impl FnOnce() -> Result<ModelFolder>,
    recipe: impl Into<Recipe>,
    output: &Path,
) -> Result<()> {
    let cannot_write = || format!("cannot write {}", output.display());
    let new = NewFile::create(output).with_context(cannot_write)?;
    let (folder, recipe) = (&folder()?, recipe.into());
    let layout = Layout::of(folder)?;

    let metadata = metadata(folder, &layout, recipe)?;
    let weights = folder.decoder_weights(DType::F32, &Device::Cpu)?;
    let tensors = tensors(&weights, &layout, recipe)?;
    let metadata: Vec<_> = metadata
        .iter()
        .map(|(key, value)| (&**key, value))
        .collect();
    let tensors: Vec<_> = tensors.iter().map(|(name, t)| (&**name, t)).collect();
    let write = || -> Result<()> {
        let mut file = BufWriter::new(&new.file);
        gguf_file::write(&mut file, &metadata, &tensors)?;
        Ok(file.flush()?)
    };
    write().with_context(cannot_write)?;
    new.finish().with_context(cannot_write)
}

fn metadata(folder: &ModelFolder, layout: &Layout, recipe: Recipe) -> Result<Metadata> {
    let (architecture, tokenizer) = (layout.architecture.gguf_name(), folder.tokenizer()?);
    let json = tokenizer
        .to_string(false)
        .map_err(anyhow::Error::from_boxed)?;
    let mut general = vec![
        (gguf::ARCHITECTURE, Value::String(architecture.into())),
        ("general.quantization_version", Value::U32(2)),
        (gguf::TOKENIZER_JSON, Value::String(json)),
    ];
    general.extend((recipe.file_type()).map(|number| ("general.file_type", Value::U32(number))));
    general.extend(chat_keys(folder, &tokenizer)?);
    let vocabulary = vocabulary::describe(&tokenizer, layout.vocabulary).unwrap_or_else(|error| {
        eprintln!("warning: llama.cpp will not be able to use this file's tokenizer: {error:#}");
        vec![("model", Value::String("none".into()))]
    });
    let mut metadata = Metadata::from_iter(general.into_iter().map(|(k, value)| (k.into(), value)));
    for (prefix, keys) in [
        (architecture, layout.settings.clone()),
        ("tokenizer.ggml", vocabulary),
    ] {
        metadata.extend(
            keys.into_iter()
                .map(|(key, value)| (format!("{prefix}.{key}"), value)),
        );
    }
    Ok(metadata)
}

/// The template, and the ids of the tokens that start and end a text.
fn chat_keys(folder: &ModelFolder, tokenizer: &Tokenizer) -> Result<Vec<(&'static str, Value)>> {
    let ends = folder.end_tokens()?;
    let mut ids = BTreeMap::from_iter(gguf::END_TOKENS.into_iter().zip(ends.iter().copied()));
    let first = serde_json::from_value(folder.config()?["bos_token_id"].take()).ok();
    ids.extend(first.map(|id: u32| (gguf::SPECIAL_TOKENS[0].1, id)));
    // The template must find the tokens that it had in the folder.
    let named = folder.special_tokens()?;
    for (name, key) in gguf::SPECIAL_TOKENS {
        let id = named.get(name).and_then(|text| tokenizer.token_to_id(text));
        ids.extend(id.map(|id| (key, id)));
    }
    let mut keys = Vec::from_iter(ids.into_iter().map(|(key, id)| (key, Value::U32(id))));
    let template = folder.template()?;
    keys.extend(template.map(|template| (gguf::CHAT_TEMPLATE, Value::String(template.source))));
    let ends = ends.into_iter().map(Value::U32).collect();
    keys.push((gguf::ALL_END_TOKENS, Value::Array(ends)));
    Ok(keys)
}

fn tensors(
    weights: &VarBuilder,
    layout: &Layout,
    recipe: Recipe,
) -> Result<Vec<(String, QTensor)>> {
    let mut tensors = Vec::new();
    let mut add = |name: String, role: &str, layer, source: &str, dims: &[usize]| -> Result<()> {
        let tensor = rearranged(read(weights, source, dims)?, role, layout)?;
        let dtype = match dims {
            [_, .., width] => recipe.matrix(role, layer, layout.layers, *width),
            _ => GgmlDType::F32,
        };
        let quantized = QTensor::quantize(&tensor, dtype)
            .with_context(|| format!("cannot make {dtype:?} of {source}"))?;
        tensors.push((name, quantized));
        Ok(())
    };
    let table = [layout.vocabulary, layout.width];
    let role = if layout.is_tied {
        "output"
    } else {
        "token_embd"
    };
    add(
        "token_embd.weight".into(),
        role,
        0,
        "model.embed_tokens.weight",
        &table,
    )?;
    if !layout.is_tied {
        add(
            "output.weight".into(),
            "output",
            0,
            "lm_head.weight",
            &table,
        )?;
    }
    add(
        "output_norm.weight".into(),
        "output_norm",
        0,
        "model.norm.weight",
        &[layout.width],
    )?;
    for layer in (0..layout.layers).progress() {
        for (name, source, dims) in layout.layer() {
            let (role, source) = (
                name.trim_end_matches(".weight"),
                format!("model.layers.{layer}.{source}"),
            );
            add(format!("blk.{layer}.{name}"), role, layer, &source, &dims)?;
        }
    }
    for (name, factors) in &layout.rope {
        let factors = Tensor::new(&factors[..], &Device::Cpu)?;
        tensors.push((
            format!("{name}.weight"),
            QTensor::quantize(&factors, GgmlDType::F32)?,
        ));
    }
    Ok(tensors)
}

/// Experts are apart in the folder, and one tensor in GGUF.
fn read(weights: &VarBuilder, name: &str, dims: &[usize]) -> candle_core::Result<Tensor> {
    let &[experts, rows, width] = dims else {
        return weights.get(dims, name);
    };
    let one = |expert: usize| weights.get((rows, width), &name.replace("{}", &expert.to_string()));
    Tensor::stack(&(0..experts).map(one).collect::<Result<Vec<_>, _>>()?, 0)
}

fn rearranged(tensor: Tensor, role: &str, layout: &Layout) -> candle_core::Result<Tensor> {
    match (layout.architecture, role) {
        (Architecture::Llama | Architecture::Mistral, "attn_q" | "attn_k") => {
            interleave_halves(&tensor, layout.head)
        }
        // The folder has each weight's difference from one.
        (Architecture::Gemma3, _) if role.ends_with("norm") => tensor + 1.,
        _ => Ok(tensor),
    }
}
