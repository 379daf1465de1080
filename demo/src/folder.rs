//! A model's files, laid out as on huggingface.co.

use anyhow::{anyhow, ensure, Context, Result};
use candle_core::{DType, Device};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Config, LlamaConfig};
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fs, io};
use tokenizers::Tokenizer;

pub struct ModelFolder(pub PathBuf);

impl ModelFolder {
    /// `None` if there is no such file.
    pub fn text(&self, file: &str) -> Result<Option<String>> {
        match fs::read_to_string(self.0.join(file)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            text => text.map(Some).with_context(|| self.cannot_read(file)),
        }
    }

    /// `Null` if there is no such file.
    pub fn json(&self, file: &str) -> Result<Value> {
        let Some(text) = self.text(file)? else {
            return Ok(Value::Null);
        };
        serde_json::from_str(&text).with_context(|| self.cannot_read(file))
    }

    pub fn config(&self) -> Result<Value> {
        let config = self.json("config.json")?;
        ensure!(!config.is_null(), "{} has no config.json", self.0.display());
        Ok(config)
    }

    pub fn llama_config(&self) -> Result<Config> {
        let json = self.config()?;
        let kind = json["model_type"].as_str().unwrap_or("llama");
        ensure!(
            kind == "llama",
            "this program runs Llama models, not `{kind}`"
        );
        let config: LlamaConfig =
            serde_json::from_value(json).context("config.json does not describe a Llama")?;
        Ok(config.into_config(false))
    }

    /// Each of two files gives one id, a list, or none.
    pub fn end_tokens(&self) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        for file in ["config.json", "generation_config.json"] {
            let ids = match &self.json(file)?["eos_token_id"] {
                Value::Array(ids) => ids.clone(),
                id => vec![id.clone()],
            };
            for id in ids.iter().filter_map(|id| id.as_u64()?.try_into().ok()) {
                if !tokens.contains(&id) {
                    tokens.push(id);
                }
            }
        }
        Ok(tokens)
    }

    /// `tokenizer_config.json`, with the chat template even if that has a file of its own.
    pub fn chat_config(&self) -> Result<Value> {
        let json = self.json("tokenizer_config.json")?;
        let mut config = json.as_object().cloned().unwrap_or_default();
        if let Some(template) = self.text("chat_template.jinja")? {
            config.insert("chat_template".into(), template.into());
        }
        Ok(config.into())
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        Tokenizer::from_file(self.0.join("tokenizer.json"))
            .map_err(|error| anyhow!(error).context(self.cannot_read("tokenizer.json")))
    }

    pub fn weights(&self, dtype: DType, device: &Device) -> Result<VarBuilder<'static>> {
        let index = self.json("model.safetensors.index.json")?;
        let names: BTreeSet<&str> = match index["weight_map"].as_object() {
            Some(shards) => shards.values().filter_map(Value::as_str).collect(),
            None => ["model.safetensors"].into(),
        };
        let files: Vec<_> = names.iter().map(|name| self.0.join(name)).collect();
        // SAFETY: nothing writes to a model's files while it loads.
        unsafe { VarBuilder::from_mmaped_safetensors(&files, dtype, device) }
            .with_context(|| format!("cannot read the weights in {}", self.0.display()))
    }

    fn cannot_read(&self, file: &str) -> String {
        format!("cannot read {}", self.0.join(file).display())
    }
}
