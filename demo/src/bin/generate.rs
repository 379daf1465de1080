//! The program behind `make run`: streams text from a Llama model on `Device::Rocm`.

use anyhow::{anyhow, ensure, Result};
use candle_core::{DType, Device};
use candle_rocm_demo::llama::Generated;
use candle_rocm_demo::source::Source;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::Parser;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

/// Streams greedy text from a Llama model on an AMD GPU
#[derive(Parser)]
struct Args {
    /// A GGUF file, or a folder with config.json, tokenizer.json and the safetensors weights
    #[arg(long, required_unless_present = "probe")]
    model: Option<PathBuf>,
    #[arg(
        long,
        default_value = "Explain what a GPU is.",
        allow_hyphen_values = true
    )]
    prompt: String,
    /// The most tokens to generate
    #[arg(long, default_value = "256")]
    tokens: NonZeroUsize,
    #[arg(long, default_value = "f32", value_parser = float_dtypes())]
    dtype: DType,
    /// Generate on the CPU as well, and fail if a token differs
    #[arg(long)]
    compare: bool,
    /// Generate on the CPU instead
    #[arg(long, conflicts_with = "compare")]
    cpu: bool,
    /// Only open the device
    #[arg(long)]
    probe: bool,
}

fn float_dtypes() -> impl TypedValueParser<Value = DType> {
    PossibleValuesParser::new(["f32", "f16", "bf16"]).try_map(|name| name.parse::<DType>())
}

fn main() -> ExitCode {
    match run(Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: Args) -> Result<()> {
    let device = if args.cpu {
        Device::Cpu
    } else {
        Device::best_rocm()?
    };
    let Some(path) = args.model.filter(|_| !args.probe) else {
        return Ok(());
    };
    let source = Source::open(&path)?;
    let tokenizer = source.tokenizer()?;
    let prompt = source.prompt_tokens(&tokenizer, &args.prompt)?;
    eprintln!(
        "Loading, to compute in {} on {}",
        args.dtype.as_str(),
        name(&device)
    );
    let mut generator = source.load(args.dtype, &device)?;

    eprintln!("\n> {}\n", args.prompt);
    let mut decoder = tokenizer.decode_stream(true);
    let mut stdout = io::stdout().lock();
    let generated = generator.generate(&prompt, args.tokens.get(), |token| {
        // A character may take several tokens, and there is no text until its last.
        let text = decoder.step(token).map_err(|error| anyhow!(error))?;
        stdout.write_all(text.unwrap_or_default().as_bytes())?;
        Ok(stdout.flush()?)
    })?;
    writeln!(stdout)?;
    report_speed(prompt.len(), &generated);

    if args.compare {
        let mut cpu = source.load(args.dtype, &Device::Cpu)?;
        let expected = cpu.generate(&prompt, args.tokens.get(), |_| Ok(()))?.tokens;
        let found = generated.tokens;
        ensure!(
            found == expected,
            "the tokens differ from the CPU's\n  ROCm: {found:?}\n  CPU:  {expected:?}"
        );
        eprintln!("All {} tokens equal the CPU's.", found.len());
    }
    Ok(())
}

fn name(device: &Device) -> String {
    match device {
        #[cfg(feature = "rocm")]
        Device::Rocm(gpu) => format!("Device::Rocm: {} ({})", gpu.name(), gpu.arch()),
        _ => "the CPU".to_owned(),
    }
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
