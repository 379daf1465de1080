//! All that a run needs to resume, as one safetensors file.

use crate::tensor_file::{self, Tensors};
use anyhow::{ensure, Context, Result};
use candle_core::Device;
use safetensors::SafeTensors;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// Every later release must read the files of each earlier version.
const VERSION: u64 = 1;
const METADATA: &str = "candle-rocm.finetune";
const OPTIMIZER: &str = "optimizer.";

/// What must be the same when a run resumes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    /// A fingerprint.
    pub model: String,
    /// A fingerprint.
    pub data: String,
    pub options: BTreeMap<String, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Progress {
    pub recipe: Recipe,
    pub steps: usize,
    /// When the run began, so that a chat template writes the same date throughout.
    pub time: i64,
    /// The fingerprints of the adapter's file before and after this save. Any other is not ours.
    pub exports: Vec<String>,
}

pub struct Checkpoint {
    pub progress: Progress,
    pub adapter: Tensors,
    pub optimizer: Tensors,
}

impl Recipe {
    pub fn differences(&self, now: &Self) -> Vec<String> {
        let options = self.options.iter().filter_map(|(name, was)| {
            let is = now.options.get(name).filter(|&is| is != was)?;
            Some(format!("--{name} was {was}, and is now {is}"))
        });
        let model = (self.model != now.model).then(|| "the model differs".to_owned());
        let data = (self.data != now.data).then(|| "the examples differ".to_owned());
        options.chain(model).chain(data).collect()
    }
}

impl Checkpoint {
    pub fn serialize(&self) -> Result<Vec<u8>> {
        let mut metadata = serde_json::to_value(&self.progress)?;
        metadata["version"] = VERSION.into();
        let mut tensors = self.adapter.clone();
        let optimizer = self.optimizer.iter();
        tensors
            .extend(optimizer.map(|(name, tensor)| (format!("{OPTIMIZER}{name}"), tensor.clone())));
        tensor_file::serialize(&tensors, METADATA, &metadata.to_string())
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (_, header) = SafeTensors::read_metadata(bytes).context("it is damaged")?;
        let metadata = header.metadata().as_ref().and_then(|all| all.get(METADATA));
        let metadata: Value = serde_json::from_str(metadata.context("another program wrote it")?)?;
        let version = &metadata["version"];
        ensure!(
            version == VERSION,
            "its format has version {version}, which takes a later release"
        );
        let (mut adapter, mut optimizer) = (Tensors::new(), Tensors::new());
        for (name, tensor) in candle_core::safetensors::load_buffer(bytes, &Device::Cpu)? {
            match name.strip_prefix(OPTIMIZER) {
                Some(name) => optimizer.insert(name.to_owned(), tensor),
                None => adapter.insert(name, tensor),
            };
        }
        Ok(Self {
            progress: serde_json::from_value(metadata)?,
            adapter,
            optimizer,
        })
    }
}
