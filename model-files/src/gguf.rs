//! A model in GGUF, whole or split, with its tokenizer and chat template.

use crate::architecture::Architecture;
use crate::chat::{self, Template};
use crate::folder::ModelFolder;
use anyhow::{ensure, Context, Result};
use candle_core::quantized::gguf_file::{self, Content, Value};
use candle_core::quantized::tokenizer::TokenizerFromGguf;
use candle_transformers::models::quantized_llama::MAX_SEQ_LEN;
use std::path::{Path, PathBuf};
use tokenizers::Tokenizer;

pub(crate) const ARCHITECTURE: &str = "general.architecture";
pub(crate) const TOKENIZER_JSON: &str = "tokenizer.huggingface.json";
pub(crate) const CHAT_TEMPLATE: &str = "tokenizer.chat_template";
/// A template's variables, and the keys of their ids.
pub(crate) const SPECIAL_TOKENS: [(&str, &str); 4] = [
    ("bos_token", "tokenizer.ggml.bos_token_id"),
    ("eos_token", END_TOKENS[0]),
    ("pad_token", "tokenizer.ggml.padding_token_id"),
    ("unk_token", "tokenizer.ggml.unknown_token_id"),
];
/// The end of a text, of a turn, and of a message.
pub(crate) const END_TOKENS: [&str; 3] = [
    "tokenizer.ggml.eos_token_id",
    "tokenizer.ggml.eot_token_id",
    "tokenizer.ggml.eom_token_id",
];
/// A list, since a model may have more than those three.
pub(crate) const ALL_END_TOKENS: &str = "tokenizer.ggml.eos_token_ids";
/// llama.cpp's files often give the id of one end token only, and it knows the others by sight.
const END_SPELLINGS: [&str; 7] = [
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|endoftext|>",
    "<|end|>",
    "<end_of_turn>",
];

pub struct GgufFile {
    path: PathBuf,
    header: Content,
    architecture: Architecture,
}

impl GgufFile {
    pub fn open(path: &Path) -> Result<Self> {
        let opened = gguf_file::open(path);
        let (header, _) =
            opened.with_context(|| format!("cannot read {} as a GGUF file", path.display()))?;
        let name = header.metadata.get(ARCHITECTURE).map(Value::to_string);
        Ok(Self {
            architecture: Architecture::of_gguf(name.transpose()?.map_or("llama", |name| name))?,
            header,
            path: path.to_owned(),
        })
    }

    pub fn architecture(&self) -> Architecture {
        self.architecture
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where Candle does not know the file's kind of vocabulary, a `tokenizer.json` beside it serves.
    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let beside = ModelFolder(self.path.with_file_name(""));
        match self.text(TOKENIZER_JSON) {
            Some(json) => chat::parse_tokenizer(json),
            None => Tokenizer::from_gguf(&self.header).or_else(|error| {
                let context = || format!("{error}; a tokenizer.json beside it would serve");
                beside.tokenizer().with_context(context)
            }),
        }
        .with_context(|| format!("no tokenizer for {}", self.path.display()))
    }

    pub fn template(&self, tokenizer: &Tokenizer) -> Result<Option<Template>> {
        let Some(source) = self.text(CHAT_TEMPLATE) else {
            ensure!(
                !self
                    .header
                    .metadata
                    .contains_key("tokenizer.chat_templates"),
                "the model has several chat templates, and none is named `default`"
            );
            return Ok(None);
        };
        let tokens = SPECIAL_TOKENS.iter().filter_map(|&(name, key)| {
            Some((name.to_owned(), tokenizer.id_to_token(self.number(key)?)?))
        });
        Ok(Some(Template {
            source: source.to_owned(),
            tokens: tokens.collect(),
        }))
    }

    pub fn end_tokens(&self) -> Vec<u32> {
        if let Some(ids) = self.list(ALL_END_TOKENS) {
            return ids.iter().filter_map(id).collect();
        }
        let vocabulary = self.list("tokenizer.ggml.tokens").unwrap_or_default();
        let is_end = |token: &Value| {
            token
                .to_string()
                .is_ok_and(|text| END_SPELLINGS.contains(&&**text))
        };
        let seen = (0..).zip(vocabulary).filter(|(_, token)| is_end(token));
        let named = END_TOKENS.iter().filter_map(|key| self.number(key));
        named.chain(seen.map(|(id, _)| id)).collect()
    }

    /// The most tokens that the model takes.
    pub fn context(&self) -> usize {
        let tokens = self.number(&format!("{}.context_length", self.architecture.gguf_name()));
        tokens.map_or(MAX_SEQ_LEN, |tokens| tokens as usize)
    }

    fn number(&self, key: &str) -> Option<u32> {
        id(self.header.metadata.get(key)?)
    }

    fn list(&self, key: &str) -> Option<&[Value]> {
        Some(self.header.metadata.get(key)?.to_vec().ok()?)
    }

    fn text(&self, key: &str) -> Option<&str> {
        Some(self.header.metadata.get(key)?.to_string().ok()?)
    }
}

fn id(value: &Value) -> Option<u32> {
    match value {
        Value::I32(signed) => (*signed).try_into().ok(),
        other => other.to_u64().ok()?.try_into().ok(),
    }
}
