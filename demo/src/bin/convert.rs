//! The program behind `make gguf`.

use candle_core::quantized::GgmlDType::{self, *};
use candle_rocm_demo::convert::convert;
use candle_rocm_demo::folder::ModelFolder;
use clap::Parser;
use std::path::PathBuf;
use std::process::ExitCode;

/// Quantizes a Llama model on the CPU, into one GGUF file
#[derive(Parser)]
struct Args {
    /// The folder with config.json, tokenizer.json and the safetensors weights
    #[arg(long)]
    model: PathBuf,
    /// The type of the matrices
    #[arg(long = "type", value_name = "TYPE", default_value = "q8_0", value_parser = parse_type)]
    dtype: GgmlDType,
    /// The file to write, which must not exist
    #[arg(long)]
    output: PathBuf,
}

fn parse_type(name: &str) -> Result<GgmlDType, String> {
    let types = [
        Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K, F16, F32,
    ];
    let mut known = types.into_iter();
    let found = known.find(|dtype| format!("{dtype:?}").eq_ignore_ascii_case(name));
    found.ok_or_else(|| format!("the types are {types:?}"))
}

fn main() -> ExitCode {
    let args = Args::parse();
    match convert(&ModelFolder(args.model), args.dtype, &args.output) {
        Ok(()) => {
            eprintln!("Wrote {}", args.output.display());
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
