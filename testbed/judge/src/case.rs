//! A model, its inputs, and the answers that it must give.

use crate::seeded::Recipe;
use crate::stored;
use anyhow::{Context, Result};
use candle_core::Tensor;
use serde::Deserialize;
use serde_json::{json, Map, Value};
use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Default, Deserialize)]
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
        let mut cases = unreferenced();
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

/// The cases that no other library can answer.
fn unreferenced() -> Vec<Case> {
    let rwkv = json!({
        "version": "V7", "vocab_size": 32, "hidden_size": 64, "attention_hidden_size": 64,
        "num_hidden_layers": 2, "head_size": 16, "num_attention_heads": 16, "intermediate_size": 96,
        "layer_norm_epsilon": 1e-5, "rescale_every": 6,
    });
    let based = json!({
        "vocab_size": 32, "n_embd": 64, "n_inner": 128, "n_layer": 3, "n_head": 4,
        "layer_norm_epsilon": 1e-5, "alt_mixer_layers": [1], "alt_mixer_2_layers": [2],
        "alt_mixer": { "num_heads": 4, "feature_dim": 4, "feature_map": { "input_dim": 4 } },
        "alt_mixer_2": { "num_heads": 4, "window_size": 8 },
    });
    let metavoice = json!({
        "block_size": 64, "vocab_size": 32, "n_layer": 2, "n_head": 4, "dim": 64,
        "speaker_emb_dim": 16, "intermediate_size": 96, "norm_eps": 1e-5,
    });

    let configs = [
        ("based", based),
        ("metavoice", metavoice),
        ("rwkv_v5", rwkv.clone()),
        ("rwkv_v6", rwkv.clone()),
        ("rwkv_v7", rwkv),
    ];
    let case = |(name, config): (&str, _)| Case {
        name: name.into(),
        facts: Facts {
            module: name.into(),
            config,
            ..Facts::default()
        },
        tensors: Default::default(),
    };
    configs.map(case).into()
}
