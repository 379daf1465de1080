//! A Llama in one GGUF file, with its tokenizer and chat template.

use anyhow::{anyhow, ensure, Context, Result};
use candle_core::quantized::gguf_file::{Content, Value};
use candle_core::quantized::tokenizer::TokenizerFromGguf;
use candle_core::Device;
use candle_transformers::models::quantized_llama::ModelWeights;
use serde_json::json;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use tokenizers::Tokenizer;

pub(crate) const ARCHITECTURE: &str = "general.architecture";
pub(crate) const CONTEXT: &str = "llama.context_length";
pub(crate) const TOKENIZER_JSON: &str = "tokenizer.huggingface.json";
pub(crate) const CHAT_TEMPLATE: &str = "tokenizer.chat_template";
pub(crate) const FIRST_TOKEN: &str = "tokenizer.ggml.bos_token_id";
/// The end of a text, and of a turn.
pub(crate) const END_TOKENS: [&str; 2] =
    ["tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id"];

pub struct GgufFile {
    path: PathBuf,
    header: Content,
}

fn read_header(path: &Path) -> Result<(Content, BufReader<File>)> {
    let read = || -> Result<_> {
        let mut reader = BufReader::new(File::open(path)?);
        Ok((Content::read(&mut reader)?, reader))
    };
    read().with_context(|| format!("cannot read {} as a GGUF file", path.display()))
}

impl GgufFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = Self {
            header: read_header(path)?.0,
            path: path.to_owned(),
        };
        let kind = file.text(ARCHITECTURE).unwrap_or("llama");
        ensure!(
            kind == "llama",
            "this program runs Llama models, not `{kind}`"
        );
        Ok(file)
    }

    pub fn weights(&self, device: &Device) -> Result<ModelWeights> {
        let (header, mut reader) = read_header(&self.path)?;
        let load = || {
            // The model takes any failure to load this one to mean that it is tied to the input.
            if header.tensor_infos.contains_key("output.weight") {
                header.tensor(&mut reader, "output.weight", device)?;
            }
            ModelWeights::from_gguf(header, &mut reader, device)
        };
        load().with_context(|| format!("cannot load {}", self.path.display()))
    }

    /// Candle makes tokenizers of GGUF's own vocabularies only if they are byte-level.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let beside = self.path.with_file_name("tokenizer.json");
        match (self.text(TOKENIZER_JSON), self.text("tokenizer.ggml.model")) {
            (Some(json), _) => json.parse().map_err(|error| anyhow!("{error}")),
            (None, Some("gpt2")) => Ok(Tokenizer::from_gguf(&self.header)?),
            (None, _) => Tokenizer::from_file(&beside).map_err(|error| {
                let beside = beside.display();
                anyhow!("it holds none that Candle reads, and {beside} cannot be read: {error}")
            }),
        }
        .with_context(|| format!("no tokenizer for {}", self.path.display()))
    }

    /// In the form of `tokenizer_config.json`.
    pub fn chat_config(&self, tokenizer: &Tokenizer) -> serde_json::Value {
        let token = |key| tokenizer.id_to_token(self.number(key)?);
        json!({
            "chat_template": self.text(CHAT_TEMPLATE),
            "bos_token": token(FIRST_TOKEN),
            "eos_token": token(END_TOKENS[0]),
        })
    }

    pub(crate) fn number(&self, key: &str) -> Option<u32> {
        self.header.metadata.get(key)?.to_u32().ok()
    }

    fn text(&self, key: &str) -> Option<&str> {
        match self.header.metadata.get(key)? {
            Value::String(text) => Some(text),
            _ => None,
        }
    }
}
