//! What the tests on SmolLM2's published weights share.

use anyhow::{Context, Result};
use model_files::folder::ModelFolder;
use std::path::PathBuf;

pub const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

pub fn smollm2() -> Result<ModelFolder> {
    model_files::hub::download(SMOLLM2).map(ModelFolder)
}

/// A path from the environment.
pub fn given(variable: &str) -> Result<PathBuf> {
    let path = std::env::var_os(variable).map(PathBuf::from);
    path.with_context(|| format!("{variable} is not set: run `make test-models`"))
}
