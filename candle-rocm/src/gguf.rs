//! `candle-rocm gguf` quantizes a model on the CPU, into one GGUF file.

use anyhow::{ensure, Result};
use model_files::convert::{convert, Recipe};
use model_files::folder::ModelFolder;
use model_files::hub::Need;
use model_files::source::locate;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// The model: OWNER/NAME on huggingface.co, or a folder
    model: PathBuf,
    /// The type of the matrices, such as q4_k_m, q8_0 or bf16
    #[arg(long = "type", value_name = "TYPE", default_value = "q8_0")]
    recipe: Recipe,
    /// The file to write, which must not exist
    #[arg(long)]
    output: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let folder = || {
        let path = locate(&options.model, Need::DecoderFolder)?;
        ensure!(
            path.is_dir(),
            "{} is not a folder of safetensors weights",
            path.display()
        );
        Ok(ModelFolder(path))
    };
    convert(folder, options.recipe, &options.output)?;
    eprintln!("Wrote {}", options.output.display());
    Ok(())
}
