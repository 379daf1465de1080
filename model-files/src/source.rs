//! A model in either of the forms that `candle-rocm run` takes.

use crate::chat::Template;
use crate::folder::ModelFolder;
use crate::generate::Generator;
use crate::gguf::GgufFile;
use crate::hub::{Hub, Need};
use crate::load;
use anyhow::{ensure, Context, Result};
use candle_core::{DType, Device};
use std::path::{Path, PathBuf};
use tokenizers::Tokenizer;

pub enum Source {
    Folder(ModelFolder),
    Gguf(GgufFile),
}

/// The path of a model that is one, or else of its download.
pub fn locate(model: &Path, need: Need) -> Result<PathBuf> {
    if model.exists() {
        return Ok(model.to_owned());
    }
    let name = model.to_string_lossy();
    ensure!(
        !name.ends_with(".gguf") || name.contains(':'),
        "there is no file {name}"
    );
    Hub::from_env()
        .and_then(|hub| hub.download(&name, need))
        .with_context(|| format!("`{name}` is not a folder, and cannot be downloaded"))
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        if path.is_dir() {
            let folder = ModelFolder(path.to_owned());
            // An architecture that we lack explains any other fault, so it is found first.
            folder.settings()?;
            return Ok(Self::Folder(folder));
        }
        GgufFile::open(path).map(Self::Gguf)
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        match self {
            Self::Folder(folder) => folder.tokenizer(),
            Self::Gguf(file) => file.tokenizer(),
        }
    }

    pub fn template(&self, tokenizer: &Tokenizer) -> Result<Option<Template>> {
        match self {
            Self::Folder(folder) => folder.template(),
            Self::Gguf(file) => file.template(tokenizer),
        }
    }

    pub fn end_tokens(&self) -> Result<Vec<u32>> {
        match self {
            Self::Folder(folder) => folder.end_tokens(),
            Self::Gguf(file) => Ok(file.end_tokens()),
        }
    }

    /// The most tokens that the model takes.
    pub fn context(&self) -> Result<usize> {
        match self {
            Self::Folder(folder) => folder.settings()?.context(),
            Self::Gguf(file) => Ok(file.context()),
        }
    }

    pub fn check_dtype(&self, dtype: DType) -> Result<()> {
        ensure!(
            dtype == DType::F32 || matches!(self, Self::Folder(_)),
            "Candle's quantized models compute in f32 only"
        );
        Ok(())
    }

    pub fn load(&self, dtype: DType, device: &Device) -> Result<Generator> {
        self.check_dtype(dtype)?;
        let model = match self {
            Self::Folder(folder) => load::folder(folder, dtype, device)?,
            Self::Gguf(file) => load::gguf(file, device)
                .with_context(|| format!("cannot load {}", file.path().display()))?,
        };
        Ok(Generator::new(
            model,
            self.context()?,
            self.end_tokens()?,
            device,
        ))
    }
}
