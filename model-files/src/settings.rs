//! The part of a `config.json` that describes a decoder of text.

use crate::architecture::Architecture::{self, *};
use anyhow::{Context, Result};
use candle_transformers::models::{gemma3, llama};
use serde::de::DeserializeOwned;
use serde_json::{json, Map, Value};

pub struct Settings {
    pub architecture: Architecture,
    json: Map<String, Value>,
}

impl Settings {
    pub fn new(mut config: Value) -> Result<Self> {
        let architecture =
            Architecture::of_folder(config["model_type"].as_str().unwrap_or("llama"))?;
        if config["text_config"].is_object() {
            config = config["text_config"].take();
        }
        let mut json: Map<_, _> =
            serde_json::from_value(config).context("config.json is not an object")?;
        if let Value::Object(defaults) = defaults(architecture) {
            for (key, value) in defaults {
                json.entry(key).or_insert(value);
            }
        }
        Ok(Self { architecture, json })
    }

    /// As one of Candle's configs, which refuse the settings that their models cannot honour.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_value(self.json.clone().into()).with_context(|| {
            format!(
                "cannot run the {:?} that config.json describes",
                self.architecture
            )
        })
    }

    /// With the factor of the linear RoPE scaling, which that config has no field for.
    pub fn gemma3(&self) -> Result<(gemma3::Config, f64)> {
        let (mut json, mut factor) = (Value::from(self.json.clone()), 1.);
        for path in ["/rope_scaling", "/rope_parameters/full_attention"] {
            let is_linear = |rope: &&mut Value| rope["rope_type"] == "linear";
            if let Some(rope) = json.pointer_mut(path).filter(is_linear) {
                let given = rope["factor"].as_f64().filter(|&factor| factor > 0.);
                factor = given.context("config.json's linear RoPE has no positive factor")?;
                rope["rope_type"] = "default".into();
            }
        }
        let plain = Self {
            json: serde_json::from_value(json)?,
            ..*self
        };
        Ok((plain.parse()?, factor))
    }

    /// The most tokens that the model takes.
    pub fn context(&self) -> Result<usize> {
        let tokens = self
            .json
            .get("max_position_embeddings")
            .and_then(Value::as_u64);
        Ok(tokens.context("config.json has no max_position_embeddings")? as usize)
    }
}

/// Transformers' defaults, which published files leave out.
fn defaults(architecture: Architecture) -> Value {
    match architecture {
        Gemma3 => json!({
            "attention_bias": false, "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh",
            "max_position_embeddings": 131072, "num_attention_heads": 8, "num_key_value_heads": 4,
            "query_pre_attn_scalar": 256, "rms_norm_eps": 1e-6, "rope_local_base_freq": 1e4,
            "rope_theta": 1e6, "sliding_window": 4096, "vocab_size": 262208,
        }),
        Qwen2 | Qwen3 | Qwen3Moe => json!({
            "attention_bias": false, "hidden_act": "silu", "rope_theta": 1e4,
            "tie_word_embeddings": false, "use_sliding_window": false,
        }),
        Mistral | Phi3 => json!({ "hidden_act": "silu", "rope_theta": 1e4 }),
        Llama => json!({ "max_position_embeddings": llama::DEFAULT_MAX_SEQ_LEN }),
    }
}
