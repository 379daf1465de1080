//! Embeds sentences with candle-transformers' BERT on the GPU, checks them against the CPU's,
//! and times it. Made for sentence-transformers/all-MiniLM-L6-v2.

use anyhow::{ensure, Context, Error, Result};
use candle_core::{safetensors, DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, Config};
use clap::Parser;
use std::collections::HashMap;
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use tokenizers::{Encoding, PaddingParams, Tokenizer};

const LEAST_COSINE: f32 = 0.999;

/// Of unequal lengths, so that the attention mask matters.
const SENTENCES: [&str; 8] = [
    "Rain.",
    "The ferry leaves at nine.",
    "She repaired the bicycle with a borrowed spanner.",
    "Why does bread go stale faster in the refrigerator?",
    "A compiler turns source text into instructions that a processor can run.",
    "After three dry summers, the farmers of the valley planted olives instead of maize.",
    "Please return the signed form, with a copy of your passport, before the end of March.",
    "The orchestra tuned, the lights went down, and for a moment nobody in the hall so much \
     as coughed, until the conductor dropped her baton.",
];

#[derive(Parser)]
#[command(about = "Run MiniLM on the GPU")]
enum Command {
    /// Compare the GPU's embeddings with the CPU's, and print sentences a second
    Check {
        /// Holds config.json, tokenizer.json and model.safetensors
        folder: PathBuf,
        /// Sentences in a batch
        #[arg(long, default_value = "64")]
        batch: NonZeroUsize,
    },
    /// Write a copy of a safetensors file with its f32 tensors as f16
    StoreF16 { from: PathBuf, to: PathBuf },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Check { folder, batch } => check(&folder, batch.get()),
        Command::StoreF16 { from, to } => store_f16(&from, &to),
    }
}

fn store_f16(from: &Path, to: &Path) -> Result<()> {
    let mut tensors = load_weights(from)?;
    for tensor in tensors.values_mut().filter(|t| t.dtype() == DType::F32) {
        *tensor = tensor.to_dtype(DType::F16)?;
    }
    Ok(safetensors::save(&tensors, to)?)
}

fn load_weights(file: &Path) -> Result<HashMap<String, Tensor>> {
    Ok(safetensors::load_buffer(&read(file)?, &Device::Cpu)?)
}

fn read(file: &Path) -> Result<Vec<u8>> {
    fs::read(file).with_context(|| format!("cannot read {}", file.display()))
}

fn check(folder: &Path, batch: usize) -> Result<()> {
    let gpu = Device::new_rocm(0)?;
    let config: Config = serde_json::from_slice(&read(&folder.join("config.json"))?)?;
    let weights = load_weights(&folder.join("model.safetensors"))?;
    let encodings = tokenize(&folder.join("tokenizer.json"), batch)?;
    // In f32 whatever is stored, because upstream's attention mask gives NaN in half precision.
    let load = |device| {
        BertModel::load(
            VarBuilder::from_tensors(weights.clone(), DType::F32, device),
            &config,
        )
    };

    let expected = embed(&load(&Device::Cpu)?, &encodings)?;
    let model = load(&gpu)?;
    let mut least = f32::INFINITY;
    for (ours, theirs) in embed(&model, &encodings)?.iter().zip(&expected) {
        let cosine = dot(ours, theirs) / (dot(ours, ours) * dot(theirs, theirs)).sqrt();
        ensure!(
            cosine >= LEAST_COSINE,
            "an embedding has cosine {cosine} to the CPU's, under {LEAST_COSINE}"
        );
        least = least.min(cosine);
    }
    println!("Least cosine to the CPU, of {batch} sentences: {least:.7}");

    let (start, mut sentences) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_secs(1) {
        sentences += embed(&model, &encodings)?.len();
    }
    println!(
        "{:.1} sentences/s in batches of {batch}, padded to {} tokens, with upload and readback",
        sentences as f64 / start.elapsed().as_secs_f64(),
        encodings[0].len(),
    );
    Ok(())
}

fn tokenize(file: &Path, batch: usize) -> Result<Vec<Encoding>> {
    let mut tokenizer = Tokenizer::from_bytes(read(file)?).map_err(Error::msg)?;
    tokenizer.with_padding(Some(PaddingParams::default()));
    let sentences = SENTENCES.into_iter().cycle().take(batch).collect();
    tokenizer.encode_batch(sentences, true).map_err(Error::msg)
}

/// The mean of each sentence's token states.
fn embed(model: &BertModel, encodings: &[Encoding]) -> Result<Vec<Vec<f32>>> {
    let upload = |field: fn(&Encoding) -> &[u32]| {
        let values: Vec<u32> = encodings.iter().flat_map(field).copied().collect();
        Tensor::from_vec(values, (encodings.len(), ()), &model.device)
    };
    let (ids, mask) = (
        upload(Encoding::get_ids)?,
        upload(Encoding::get_attention_mask)?,
    );
    let states = model.forward(&ids, &ids.zeros_like()?, Some(&mask))?;
    let mask = mask.to_dtype(DType::F32)?.unsqueeze(2)?;
    let sums = states.broadcast_mul(&mask)?.sum(1)?;
    Ok(sums.broadcast_div(&mask.sum(1)?)?.to_vec2()?)
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
