//! A model in either of the forms that `make run` takes.

use crate::chat;
use crate::folder::ModelFolder;
use crate::gguf::GgufFile;
use crate::llama::Generator;
use anyhow::{ensure, Result};
use candle_core::{DType, Device};
use std::path::Path;
use tokenizers::Tokenizer;

pub enum Source {
    Folder(ModelFolder),
    Gguf(GgufFile),
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self::Folder(ModelFolder(path.to_owned())));
        }
        GgufFile::open(path).map(Self::Gguf)
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        match self {
            Self::Folder(folder) => folder.tokenizer(),
            Self::Gguf(file) => file.tokenizer(),
        }
    }

    pub fn prompt_tokens(&self, tokenizer: &Tokenizer, prompt: &str) -> Result<Vec<u32>> {
        let config = match self {
            Self::Folder(folder) => folder.chat_config()?,
            Self::Gguf(file) => file.chat_config(tokenizer),
        };
        chat::prompt_tokens(&config, tokenizer, prompt)
    }

    pub fn load(&self, dtype: DType, device: &Device) -> Result<Generator> {
        match self {
            Self::Folder(folder) => Generator::load(folder, dtype, device),
            Self::Gguf(file) => {
                ensure!(
                    dtype == DType::F32,
                    "Candle's quantized Llama computes in f32 only"
                );
                Generator::load_gguf(file, device)
            }
        }
    }
}
