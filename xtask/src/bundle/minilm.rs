//! The model that the `minilm` example reads, in f16 to halve what has to travel.

use super::folder::{Content, Folder};
use crate::paths::{checkout, testbed_cache};
use crate::process::{cargo, execute, stdout};
use anyhow::Result;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn add_model(bundle: &mut Folder, minilm: &Path) -> Result<()> {
    let mut download = cargo();
    download
        .current_dir(checkout())
        .args(["run", "--package=model-files", "--example=download"]);
    let model = PathBuf::from(stdout(
        download.arg("sentence-transformers/all-MiniLM-L6-v2"),
    )?);
    for name in ["config.json", "tokenizer.json"] {
        bundle.add(
            &format!("data/minilm/{name}"),
            &model.join(name),
            Content::Data,
        )?;
    }
    let weights = testbed_cache()?.join("minilm-f16.safetensors");
    if !weights.exists() {
        let partial = weights.with_extension("partial");
        let original = model.join("model.safetensors");
        execute(
            Command::new(minilm)
                .arg("store-f16")
                .args([&original, &partial]),
        )?;
        fs::rename(partial, &weights)?;
    }
    bundle.add("data/minilm/model.safetensors", &weights, Content::Data)
}
