//! `candle-rocm run` streams text from a Llama model on `Device::Rocm`.

use crate::{gpu, render};
use anyhow::{anyhow, ensure, Result};
use candle_core::{DType, Device};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use model_files::chat::prompt_tokens;
use model_files::llama::Generated;
use model_files::source::{locate, Source};

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// A Llama model: OWNER/NAME on huggingface.co, a folder, or a GGUF file
    #[arg(required_unless_present = "probe")]
    model: Option<PathBuf>,
    /// The folder of a LoRA adapter, from `finetune` or PEFT
    #[arg(long, value_name = "FOLDER")]
    adapter: Option<PathBuf>,
    /// A turn in a chat, or for a model with no chat template, the text to continue
    #[arg(
        long,
        default_value = "Explain what a GPU is.",
        allow_hyphen_values = true
    )]
    prompt: String,
    /// The most tokens to generate
    #[arg(long, default_value = "256")]
    tokens: NonZeroUsize,
    /// The type to compute in. A GGUF file takes f32 only
    #[arg(long, default_value = "f32", value_parser = float_dtypes())]
    dtype: DType,
    /// Generate on the CPU as well, and fail if a token differs
    #[arg(long)]
    compare: bool,
    /// Generate on the CPU instead
    #[arg(long, conflicts_with = "compare")]
    cpu: bool,
    /// Only open the device
    #[arg(long, hide = true)]
    probe: bool,
}

fn float_dtypes() -> impl TypedValueParser<Value = DType> {
    PossibleValuesParser::new(["f32", "f16", "bf16"]).try_map(|name| name.parse::<DType>())
}

pub fn run(options: Options) -> Result<()> {
    let device = gpu::best_unless(options.cpu)?;
    let Some(path) = options.model.filter(|_| !options.probe) else {
        return Ok(());
    };
    let source = Source::open(&locate(&path)?)?;
    let tokenizer = source.tokenizer()?;
    let template = source.template(&tokenizer)?;
    let prompt = prompt_tokens(
        &tokenizer,
        template.as_ref(),
        &options.prompt,
        render::prompt,
    )?;
    eprintln!(
        "Loading, to compute in {} on {}",
        options.dtype.as_str(),
        gpu::name(&device)
    );
    let load = |device| match &options.adapter {
        Some(adapter) => finetune::generate::load(&source, adapter, options.dtype, device),
        None => source.load(options.dtype, device),
    };
    let mut generator = load(&device)?;

    eprintln!("\n> {}\n", options.prompt);
    let mut decoder = tokenizer.decode_stream(true);
    let mut stdout = io::stdout().lock();
    let generated = generator.generate(&prompt, options.tokens.get(), |token| {
        // A character may take several tokens, and there is no text until its last.
        let text = decoder.step(token).map_err(|error| anyhow!(error))?;
        stdout.write_all(text.unwrap_or_default().as_bytes())?;
        Ok(stdout.flush()?)
    })?;
    writeln!(stdout)?;
    report_speed(prompt.len(), &generated);

    if options.compare {
        let mut cpu = load(&Device::Cpu)?;
        let expected = cpu
            .generate(&prompt, options.tokens.get(), |_| Ok(()))?
            .tokens;
        let found = generated.tokens;
        ensure!(
            found == expected,
            "the tokens differ from the CPU's\n  ROCm: {found:?}\n  CPU:  {expected:?}"
        );
        eprintln!("All {} tokens equal the CPU's.", found.len());
    }
    Ok(())
}

fn report_speed(prompt_length: usize, generated: &Generated) {
    let line = |what: &str, count: usize, seconds: f64| {
        let rate = count as f64 / seconds;
        eprintln!("{what}: {count} tokens in {seconds:.2} s, {rate:.2} tokens/s");
    };
    eprintln!();
    line("Prompt", prompt_length, generated.prompt_time.as_secs_f64());
    if let count @ 1.. = generated.tokens.len() - 1 {
        let seconds = generated.decode_time.as_secs_f64();
        line("Generated after the first", count, seconds);
    }
}
