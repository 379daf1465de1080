//! Times generation or a prompt from a GGUF file, with candle-transformers' quantized models.

use anyhow::{bail, Context, Result};
use candle_core::quantized::gguf_file::Content;
use candle_core::{DType, Device, Tensor, D};
use candle_transformers::generation::LogitsProcessor;
use candle_transformers::models::{
    quantized_gemma3, quantized_llama, quantized_phi3, quantized_qwen2, quantized_qwen3,
    quantized_qwen3_moe,
};
use clap::Parser;
use std::fs::File;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Instant;

#[derive(Parser)]
#[command(about = "Print the median tokens a second of generation, or of a prompt")]
struct Args {
    /// A GGUF file of architecture llama, qwen2, qwen3, gemma3, phi3 or qwen3moe
    file: PathBuf,
    /// Tokens in a run
    #[arg(default_value = "128")]
    tokens: NonZeroUsize,
    /// Timed runs, after one that warms up
    #[arg(default_value = "5")]
    repeats: NonZeroUsize,
    /// Tokens of prompt before each run, which are not timed
    #[arg(long, default_value_t = 0)]
    context: usize,
    /// Take the tokens of a run as one prompt, and not one by one
    #[arg(long, conflicts_with = "top_p")]
    prompt: bool,
    /// Sequences that generate together
    #[arg(long, default_value = "1")]
    batch: NonZeroUsize,
    /// Sample with this top-p, and not greedily
    #[arg(long, conflicts_with = "batch")]
    top_p: Option<f64>,
    /// For sampling. Random weights give flat logits, and a low one makes them peaked
    #[arg(long, default_value_t = 1.0, requires = "top_p")]
    temperature: f64,
}

/// The prompt goes in by parts of this many tokens.
const PROMPT_CHUNK: usize = 512;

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

fn tokens_a_second(model: &mut Model, args: &Args, device: &Device) -> Result<f64> {
    let (batch, count) = (args.batch.get(), args.tokens.get());
    let mut take_prompt = |positions: Range<usize>| -> Result<()> {
        for position in positions.clone().step_by(PROMPT_CHUNK) {
            let length = PROMPT_CHUNK.min(positions.end - position);
            let ids = Tensor::arange(0, length as u32, device)?;
            model.forward(&ids.unsqueeze(0)?.repeat((batch, 1))?, position)?;
        }
        Ok(device.synchronize()?)
    };
    take_prompt(0..args.context)?;
    let (start, positions) = (Instant::now(), args.context..args.context + count);
    let speed = || (batch * count) as f64 / start.elapsed().as_secs_f64();
    if args.prompt {
        return take_prompt(positions).map(|()| speed());
    }
    let mut sampler = LogitsProcessor::new(0, Some(args.temperature), args.top_p);
    let mut tokens = Vec::from_iter(1..=batch as u32);
    for position in positions {
        let logits = model.forward(&Tensor::from_vec(tokens, (batch, 1), device)?, position)?;
        tokens = match args.top_p {
            Some(_) => vec![sampler.sample(&logits.flatten_all()?)?],
            None => logits.argmax(D::Minus1)?.flatten_all()?.to_vec1()?,
        };
    }
    Ok(speed())
}

fn main() -> Result<()> {
    let (args, device) = (Args::parse(), Device::best_rocm()?);
    let file = &args.file;
    let load =
        || Model::load(file, &device).with_context(|| format!("cannot load {}", file.display()));
    let mut model = load()?;
    tokens_a_second(&mut model, &args, &device)?;
    // A kernel is compiled once it has been wanted a few times, and a prompt wants some only once.
    for _ in 0..2 * usize::from(args.prompt) {
        model = model.with_empty_context().map_or_else(load, Ok)?;
        tokens_a_second(&mut model, &args, &device)?;
    }
    device.as_rocm_device()?.wait_for_kernels();
    let mut speeds = Vec::new();
    for _ in 0..args.repeats.get() {
        model = model.with_empty_context().map_or_else(load, Ok)?;
        speeds.push(tokens_a_second(&mut model, &args, &device)?);
    }
    speeds.sort_by(f64::total_cmp);
    let last = speeds.len() - 1;
    let median = (speeds[last / 2] + speeds[last.div_ceil(2)]) / 2.0;
    let peak = device.as_rocm_device()?.memory_use().peak >> 20;
    println!(
        "{median:.1} tokens/s (from {:.1} to {:.1}), with {peak} MiB at the peak",
        speeds[0], speeds[last]
    );
    Ok(())
}
