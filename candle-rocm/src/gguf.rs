//! `candle-rocm gguf` quantizes a Llama model on the CPU, into one GGUF file.

use anyhow::Result;
use candle_core::quantized::GgmlDType::{self, *};
use model_files::convert::convert;
use model_files::folder::ModelFolder;
use model_files::source::locate;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// A Llama model: OWNER/NAME on huggingface.co, or a folder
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

pub fn run(options: &Options) -> Result<()> {
    let folder = || Ok(ModelFolder(locate(&options.model)?));
    convert(folder, options.dtype, &options.output)?;
    eprintln!("Wrote {}", options.output.display());
    Ok(())
}
