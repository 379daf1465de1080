//! Times greedy generation from a GGUF file, with candle-transformers' quantized models.

use anyhow::{bail, Context, Result};
use candle_core::quantized::gguf_file::Content;
use candle_core::{DType, Device, Tensor};
use candle_transformers::models::{
    quantized_gemma3, quantized_llama, quantized_phi3, quantized_qwen2, quantized_qwen3,
    quantized_qwen3_moe,
};
use clap::Parser;
use std::fs::File;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Instant;

#[derive(Parser)]
#[command(about = "Print the median tokens a second of greedy generation from an empty context")]
struct Args {
    /// A GGUF file of architecture llama, qwen2, qwen3, gemma3, phi3 or qwen3moe
    file: PathBuf,
    /// Tokens in a run
    #[arg(default_value = "128")]
    tokens: NonZeroUsize,
    /// Timed runs, after one that warms up
    #[arg(default_value = "5")]
    repeats: NonZeroUsize,
}

enum Model {
    Llama(quantized_llama::ModelWeights),
    Qwen2(quantized_qwen2::ModelWeights),
    Qwen3(quantized_qwen3::ModelWeights),
    Gemma3(quantized_gemma3::ModelWeights),
    Phi3(quantized_phi3::ModelWeights),
    Qwen3Moe(quantized_qwen3_moe::GGUFQWenMoE),
}

impl Model {
    fn load(path: &Path, device: &Device) -> Result<Self> {
        let file = &mut File::open(path)?;
        let content = Content::read(file)?;
        let architecture = content.metadata.get("general.architecture");
        let architecture = architecture.context("it names no architecture")?;
        Ok(match architecture.to_string()?.as_str() {
            "llama" => Self::Llama(quantized_llama::ModelWeights::from_gguf(
                content, file, device,
            )?),
            "qwen2" => Self::Qwen2(quantized_qwen2::ModelWeights::from_gguf(
                content, file, device,
            )?),
            "qwen3" => Self::Qwen3(quantized_qwen3::ModelWeights::from_gguf(
                content, file, device,
            )?),
            "gemma3" => Self::Gemma3(quantized_gemma3::ModelWeights::from_gguf(
                content, file, device,
            )?),
            "phi3" => Self::Phi3(quantized_phi3::ModelWeights::from_gguf(
                false, content, file, device,
            )?),
            "qwen3moe" => Self::Qwen3Moe(quantized_qwen3_moe::GGUFQWenMoE::from_gguf(
                content,
                file,
                device,
                DType::BF16,
            )?),
            other => bail!("this example has no model for the architecture {other}"),
        })
    }

    fn forward(&mut self, ids: &Tensor, position: usize) -> candle_core::Result<Tensor> {
        match self {
            Self::Llama(model) => model.forward(ids, position),
            Self::Qwen2(model) => model.forward(ids, position),
            Self::Qwen3(model) => model.forward(ids, position),
            Self::Gemma3(model) => model.forward(ids, position),
            Self::Phi3(model) => model.forward(ids, position),
            Self::Qwen3Moe(model) => model.forward(ids, position),
        }
    }

    /// `None` for a model that cannot forget its context, and so must be loaded again.
    fn with_empty_context(mut self) -> Option<Self> {
        match &mut self {
            Self::Qwen3(model) => model.clear_kv_cache(),
            Self::Qwen3Moe(_) => return None,
            // These drop their KV cache at position 0.
            Self::Llama(_) | Self::Qwen2(_) | Self::Gemma3(_) | Self::Phi3(_) => {}
        }
        Some(self)
    }
}

fn tokens_a_second(model: &mut Model, tokens: usize, device: &Device) -> Result<f64> {
    device.synchronize()?;
    let start = Instant::now();
    let mut token = 1u32;
    for position in 0..tokens {
        let logits = model.forward(&Tensor::new(&[[token]], device)?, position)?;
        token = logits.flatten_all()?.argmax(0)?.to_scalar()?;
    }
    Ok(tokens as f64 / start.elapsed().as_secs_f64())
}

fn main() -> Result<()> {
    let Args {
        file,
        tokens,
        repeats,
    } = Args::parse();
    let device = Device::best_rocm()?;
    let load =
        || Model::load(&file, &device).with_context(|| format!("cannot load {}", file.display()));
    let mut model = load()?;
    tokens_a_second(&mut model, tokens.get(), &device)?;
    let mut speeds = Vec::new();
    for _ in 0..repeats.get() {
        model = model.with_empty_context().map_or_else(load, Ok)?;
        speeds.push(tokens_a_second(&mut model, tokens.get(), &device)?);
    }
    speeds.sort_by(f64::total_cmp);
    let last = speeds.len() - 1;
    let median = (speeds[last / 2] + speeds[last.div_ceil(2)]) / 2.0;
    println!(
        "{median:.1} tokens/s (from {:.1} to {:.1})",
        speeds[0], speeds[last]
    );
    Ok(())
}
