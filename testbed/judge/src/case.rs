//! A model, its inputs, and the answers that it must give.

use crate::models::unreferenced;
use crate::seeded::Recipe;
use crate::stored;
use anyhow::{Context, Result};
use candle_core::Tensor;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::collections::{BTreeMap, HashMap};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub module: String,
    /// `None` where no other library has the model, and Candle's CPU in f32 stands in.
    pub reference: Option<String>,
    /// A published checkpoint, in place of seeded weights and a stored config.
    pub hub: Option<String>,
    pub config: Value,
    pub seeded: BTreeMap<String, Recipe>,
    /// PyTorch's errors, by dtype and then by output.
    pub own_errors: HashMap<String, HashMap<String, f64>>,
    /// Whether an error in a half type is that of the median row.
    pub typical: bool,
    /// For a decoder, each text's first position and the lengths of its chunks.
    pub runs: BTreeMap<String, (usize, Vec<usize>)>,
    pub chunks: Vec<usize>,
    pub texts: Vec<String>,
    /// For a GGUF file, its settings and the tensors that are not seeded.
    pub metadata: Map<String, Value>,
    pub vectors: BTreeMap<String, Vec<f32>>,
}

pub struct Case {
    pub name: String,
    pub facts: Facts,
    pub(crate) tensors: HashMap<String, Tensor>,
}

impl Case {
    pub fn all() -> Result<Vec<Self>> {
        let mut cases = unreferenced::cases();
        for entry in std::fs::read_dir(stored::path("answers"))? {
            let path = entry?.path();
            let name = path.file_stem().context("an answer has no name")?;
            let (facts, tensors) = stored::read(&path)?;
            let name = name.to_string_lossy().into_owned();
            cases.push(Self {
                name,
                facts,
                tensors,
            });
        }
        cases.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(cases)
    }

    /// Candle's CPU has no kernel for its experts.
    pub fn needs_gpu(&self) -> bool {
        self.facts.module == "quantized_qwen3_moe"
    }

    /// Whether its model has a flash path that must honour a window or a soft cap.
    pub fn has_flash_path(&self) -> bool {
        let modules = [
            "gemma2",
            "gemma3",
            "gemma4",
            "llama",
            "mistral",
            "mixtral",
            "quantized_phi3",
        ];
        modules.contains(&&*self.facts.module)
    }
}
