//! PEFT's `adapter_config.json`.

use crate::shape::Projection;
use anyhow::{bail, ensure, Context, Result};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeSet;
use std::num::NonZeroUsize;

/// Keys that are read here, or that change nothing in a trained adapter's results. Any other must
/// be off, so that an option of a later PEFT is refused and not ignored.
const UNDERSTOOD: [&str; 20] = [
    "auto_mapping",
    "base_model_name_or_path",
    "ensure_weight_tying",
    "eva_config",
    "exclude_modules",
    "inference_mode",
    "layers_pattern",
    "layers_to_transform",
    "lora_alpha",
    "lora_dropout",
    "megatron_core",
    "peft_type",
    "peft_version",
    "qalora_group_size",
    "r",
    "revision",
    "runtime_config",
    "target_modules",
    "task_type",
    "use_rslora",
];
/// The others, such as PiSSA, change the model's own weights too.
const PLAIN_STARTS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

#[derive(Deserialize)]
pub struct Config {
    pub r: NonZeroUsize,
    pub lora_alpha: f64,
    #[serde(default)]
    pub use_rslora: bool,
    #[serde(default)]
    target_modules: Value,
    #[serde(default)]
    exclude_modules: Value,
    #[serde(default)]
    layers_to_transform: Value,
}

impl Config {
    pub fn parse(json: Value) -> Result<Self> {
        let keys = json.as_object().context("it is not a JSON object")?;
        let kind = &json["peft_type"];
        ensure!(
            kind == "LORA",
            "peft_type is {kind}, and only LORA is supported"
        );
        for (key, value) in keys {
            let is_plain = match key.as_str() {
                "bias" => value == "none",
                "init_lora_weights" => value.as_str().is_none_or(|way| PLAIN_STARTS.contains(&way)),
                key => UNDERSTOOD.contains(&key) || is_off(value),
            };
            if !is_plain {
                bail!("{key} is {value}, which is not supported")
            }
        }
        Ok(serde_json::from_value(json)?)
    }

    /// The projections that every layer must have. `None` if the config picks by layer or pattern.
    pub fn targets(&self) -> Option<BTreeSet<Projection>> {
        let is_whole = is_off(&self.exclude_modules) && is_off(&self.layers_to_transform);
        let names = self.target_modules.as_array().filter(|_| is_whole)?;
        names
            .iter()
            .map(|name| name.as_str()?.parse().ok())
            .collect()
    }
}

fn is_off(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        _ => false,
    }
}
