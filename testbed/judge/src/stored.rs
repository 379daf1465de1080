//! The files that the references wrote: safetensors, with JSON in their metadata.

use anyhow::{Context, Result};
use candle_core::{Device, Tensor};
use serde::de::DeserializeOwned;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<(T, HashMap<String, Tensor>)> {
    let read = || -> Result<_> {
        let bytes = std::fs::read(path)?;
        let (_, header) = safetensors::SafeTensors::read_metadata(&bytes)?;
        let facts = header.metadata().as_ref().and_then(|all| all.get("case"));
        let facts = serde_json::from_str(facts.context("it describes no case")?)?;
        Ok((
            facts,
            candle_core::safetensors::load_buffer(&bytes, &Device::Cpu)?,
        ))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
