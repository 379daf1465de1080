//! Our side of `cargo xtask race`: writes a Llama model, and runs one forward pass of it.

use anyhow::{ensure, Result};
use candle_core::quantized::gguf_file::Content;
use candle_core::quantized::GgmlDType;
use candle_core::{Device, Tensor};
use candle_transformers::models::quantized_llama::ModelWeights;
use clap::{Parser, ValueEnum};
use std::fs::File;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use synthetic_gguf::{write_llama, Decoder};

const VOCABULARY: usize = 512;

#[derive(Parser)]
enum Command {
    /// Write a GGUF file whose layers have the proportions of Llama 3 8B's, at any width
    Write {
        file: PathBuf,
        weights: Weights,
        layers: usize,
        width: NonZeroUsize,
    },
    /// Run TOKENS tokens in one pass after CONTEXT others, and say on stderr when that pass starts
    Run {
        file: PathBuf,
        context: usize,
        tokens: NonZeroUsize,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Weights {
    #[value(name = "q4_0")]
    Q4_0,
    /// Q4_K, with Q6_K for the value and down projections
    #[value(name = "q4_k_m")]
    Q4KM,
    #[value(name = "q8_0")]
    Q8_0,
}

fn write(file: &Path, weights: Weights, layers: usize, width: usize) -> Result<()> {
    ensure!(
        width.is_multiple_of(512),
        "the width must be a multiple of 512"
    );
    let sizes = Decoder {
        tokens: 4096,
        layers,
        width,
        hidden: width / 2 * 7,
        vocabulary: VOCABULARY,
        heads: width / 128,
        key_heads: width / 512,
        head_width: 128,
    };
    let (usual, finer) = match weights {
        Weights::Q4_0 => (GgmlDType::Q4_0, GgmlDType::Q4_0),
        Weights::Q4KM => (GgmlDType::Q4K, GgmlDType::Q6K),
        Weights::Q8_0 => (GgmlDType::Q8_0, GgmlDType::Q8_0),
    };
    Ok(write_llama(&mut File::create(file)?, &sizes, usual, finer)?)
}

fn run(file: &Path, context: usize, tokens: usize) -> Result<()> {
    let (file, device) = (&mut File::open(file)?, Device::best_rocm()?);
    let mut model = ModelWeights::from_gguf(Content::read(file)?, file, &device)?;
    let mut pass = |position: usize, tokens: usize| -> Result<()> {
        let ids = (position..position + tokens).map(|index| (index % VOCABULARY) as u32);
        let ids = Tensor::from_iter(ids, &device)?.unsqueeze(0)?;
        model.forward(&ids, position)?.to_vec2::<f32>()?;
        Ok(device.synchronize()?)
    };
    if context == 0 {
        // This warms up. The model drops its KV cache when it next starts at position 0.
        pass(0, 1)?;
    }
    // The first token after a prompt moves the KV cache to make room, which later ones seldom do.
    let generated = context.min(2);
    if context > generated {
        pass(0, context - generated)?;
    }
    for position in context - generated..context {
        pass(position, 1)?;
    }
    eprintln!("the pass starts");
    pass(context, tokens)
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Write {
            file,
            weights,
            layers,
            width,
        } => write(&file, weights, layers, width.get()),
        Command::Run {
            file,
            context,
            tokens,
        } => run(&file, context, tokens.get()),
    }
}
