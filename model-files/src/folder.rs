//! A model's files, laid out as on huggingface.co.

use crate::chat::{self, Template};
use crate::settings::Settings;
use anyhow::{bail, ensure, Context, Result};
use candle_core::{DType, Device};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Config, LlamaConfig};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::{NormalizerWrapper, Tokenizer};

const HEAD: &str = "lm_head.weight";
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";
pub(crate) const OPTIONAL_FILES: [&str; 6] = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
];

pub struct ModelFolder(pub PathBuf);

impl ModelFolder {
    /// `None` if there is no such file.
    pub fn text(&self, file: &str) -> Result<Option<String>> {
        let path = self.0.join(file);
        let read = || match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                ensure!(
                    !path.is_symlink(),
                    "it is a link to a file that does not exist"
                );
                Ok(None)
            }
            text => {
                let text = text?;
                ensure!(
                    !text.starts_with("version https://git-lfs"),
                    "this is a Git LFS pointer, and not the file itself: run `git lfs pull`"
                );
                Ok(Some(text.trim_start_matches('\u{feff}').to_owned()))
            }
        };
        read().with_context(|| self.cannot_read(file))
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

    pub fn settings(&self) -> Result<Settings> {
        Settings::new(self.config()?)
    }

    pub fn llama_config(&self) -> Result<Config> {
        let settings = self.settings()?;
        settings.architecture.require_llama()?;
        Ok(settings.parse::<LlamaConfig>()?.into_config(false))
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

    pub fn template(&self) -> Result<Option<Template>> {
        let config = self.json("tokenizer_config.json")?;
        let source = match (self.text("chat_template.jinja")?, &config["chat_template"]) {
            (Some(text), _) => Some(text),
            (None, Value::Null) => {
                default_template(&self.json("chat_template.json")?["chat_template"])?
            }
            (None, templates) => default_template(templates)?,
        };
        let Some(source) = source else {
            ensure!(
                !self.0.join("chat_template.json").exists(),
                "chat_template.json has no chat_template"
            );
            ensure!(
                !self.0.join("additional_chat_templates").exists(),
                "the model has additional_chat_templates, but no default in chat_template.jinja"
            );
            return Ok(None);
        };
        let tokens = self.special_tokens()?;
        Ok(Some(Template { source, tokens }))
    }

    /// The text of `bos_token`, `eos_token` and the like.
    pub fn special_tokens(&self) -> Result<BTreeMap<String, String>> {
        let config = self.json("tokenizer_config.json")?;
        // Older folders name their special tokens in a file of their own, which then has the last word.
        let map = self.json("special_tokens_map.json")?;
        let is_older = config["added_tokens_decoder"].is_null();
        let files = if is_older {
            [&config, &map]
        } else {
            [&map, &config]
        };
        let mut tokens = BTreeMap::new();
        for (name, token) in files.into_iter().filter_map(Value::as_object).flatten() {
            let text = token.get("content").unwrap_or(token).as_str();
            tokens.extend(
                text.filter(|_| name.ends_with("_token"))
                    .map(|text| (name.clone(), text.to_owned())),
            );
        }
        Ok(tokens)
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let json = self.text("tokenizer.json")?;
        let json = json.with_context(|| format!("{} has no tokenizer.json", self.0.display()))?;
        let mut tokenizer =
            chat::parse_tokenizer(&json).with_context(|| self.cannot_read("tokenizer.json"))?;
        let config = self.json("tokenizer_config.json")?;
        let is_llama = config["tokenizer_class"]
            .as_str()
            .is_some_and(|class| class.starts_with("LlamaTokenizer"));
        // Llama 2's file puts a space after every control token, and its class in Transformers does not.
        if is_llama && config["legacy"] != true && tokenizer.get_pre_tokenizer().is_none() {
            let scheme = if config["add_prefix_space"] == false {
                PrependScheme::Never
            } else {
                PrependScheme::First
            };
            tokenizer
                .with_normalizer(None::<NormalizerWrapper>)
                .map_err(anyhow::Error::from_boxed)?;
            tokenizer.with_pre_tokenizer(Some(Metaspace::new('▁', scheme, false)));
        }
        Ok(tokenizer)
    }

    /// The names of the files that hold the weights. As in Transformers, one file beats an index.
    pub fn weight_files(&self) -> Result<BTreeSet<String>> {
        if self.0.join(WEIGHTS).exists() || !self.0.join(INDEX).exists() {
            return Ok([WEIGHTS.into()].into());
        }
        let index = self.json(INDEX)?;
        let shards = index["weight_map"]
            .as_object()
            .with_context(|| format!("{INDEX} has no weight_map"))?;
        let names = shards.values().map(|name| {
            name.as_str()
                .filter(|name| is_inside(name))
                .map(str::to_owned)
                .with_context(|| {
                    format!("{INDEX} names {name}, which is not in the model's folder")
                })
        });
        names.collect()
    }

    pub fn weights(&self, dtype: DType, device: &Device) -> Result<VarBuilder<'static>> {
        let files: Vec<_> = self
            .weight_files()?
            .iter()
            .map(|name| self.0.join(name))
            .collect();
        // SAFETY: nothing writes to a model's files while it loads.
        unsafe { VarBuilder::from_mmaped_safetensors(&files, dtype, device) }
            .with_context(|| format!("cannot read the weights in {}", self.0.display()))
    }

    /// Under the names that a model of text alone has, even if this one sees images too.
    pub fn decoder_weights(&self, dtype: DType, device: &Device) -> Result<VarBuilder<'static>> {
        let weights = self.weights(dtype, device)?;
        let has = |prefix: &&str| weights.contains_tensor(&format!("{prefix}embed_tokens.weight"));
        let prefixes = ["language_model.model.", "model.language_model."];
        let prefix = prefixes.into_iter().find(has).unwrap_or("model.");
        // Candle's Mistral does not read this setting.
        let is_tied =
            self.config()?["tie_word_embeddings"] == true && !weights.contains_tensor(HEAD);
        Ok(weights.rename_f(move |name| match name {
            HEAD if is_tied => format!("{prefix}embed_tokens.weight"),
            _ => name.replacen("model.", prefix, 1),
        }))
    }

    fn cannot_read(&self, file: &str) -> String {
        format!("cannot read {}", self.0.join(file).display())
    }
}

/// Whether a name that a stranger gave stays within the folder.
pub(crate) fn is_inside(name: &str) -> bool {
    let mut parts = Path::new(name).components();
    parts.all(|part| matches!(part, Component::Normal(_)))
}

/// Of one template, or of a list of named ones.
fn default_template(templates: &Value) -> Result<Option<String>> {
    let default = match templates {
        Value::Null => return Ok(None),
        Value::Array(named) => named
            .iter()
            .find(|one| one["name"] == "default")
            .map(|one| &one["template"]),
        Value::Object(named) => named.get("default"),
        single => Some(single),
    };
    match default {
        Some(Value::String(source)) => Ok(Some(source.clone())),
        Some(_) => bail!("the model's chat_template is not text"),
        None => bail!("the model has several chat templates, and none is named `default`"),
    }
}
