//! The families of models that can be run and converted.

use anyhow::{bail, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    Llama,
    /// In GGUF it is a Llama.
    Mistral,
    Qwen2,
    Qwen3,
    Qwen3Moe,
    Gemma3,
    Phi3,
}

use Architecture::*;

const IN_FOLDERS: [(&str, Architecture); 8] = [
    ("llama", Llama),
    ("mistral", Mistral),
    ("qwen2", Qwen2),
    ("qwen3", Qwen3),
    ("qwen3_moe", Qwen3Moe),
    ("gemma3", Gemma3),
    ("gemma3_text", Gemma3),
    ("phi3", Phi3),
];

impl Architecture {
    /// From the `model_type` of a `config.json`.
    pub fn of_folder(name: &str) -> Result<Self> {
        find(name, &IN_FOLDERS)
    }

    /// From a file's `general.architecture`.
    pub fn of_gguf(name: &str) -> Result<Self> {
        let all = [Llama, Qwen2, Qwen3, Qwen3Moe, Gemma3, Phi3];
        find(name, &all.map(|one| (one.gguf_name(), one)))
    }

    pub fn gguf_name(self) -> &'static str {
        match self {
            Llama | Mistral => "llama",
            Qwen2 => "qwen2",
            Qwen3 => "qwen3",
            Qwen3Moe => "qwen3moe",
            Gemma3 => "gemma3",
            Phi3 => "phi3",
        }
    }

    /// For what only a Llama can do.
    pub fn require_llama(self) -> Result<()> {
        if self != Llama {
            bail!("adapters are for Llama models, and this is a {self:?}")
        }
        Ok(())
    }
}

fn find(name: &str, known: &[(&str, Architecture)]) -> Result<Architecture> {
    if let Some(&(_, found)) = known.iter().find(|(known, _)| *known == name) {
        return Ok(found);
    }
    let names = Vec::from_iter(known.iter().map(|(name, _)| *name)).join(", ");
    bail!("the architecture `{name}` is not supported; these are: {names}")
}
