//! How each `tokenizer.ggml.pre` of llama.cpp cuts text before byte-level BPE.

use crate::{bail, Error, Result};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::digits::Digits;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::pre_tokenizers::PreTokenizerWrapper;
use tokenizers::SplitDelimiterBehavior::Isolated;

#[derive(Clone, Copy)]
enum Words {
    Gpt2,
    /// As GPT-2, with each digit alone.
    Gpt2Digits,
    /// As GPT-4, with runs of up to so many digits.
    Gpt4(usize),
}

pub(crate) struct Kind {
    words: Words,
    pub normalizes_to_nfc: bool,
    /// Whether a word that is in the vocabulary is one token, whatever the merges would give.
    pub ignores_merges: bool,
    /// Where the file does not say.
    pub adds_bos: bool,
}

impl Kind {
    /// Files from before April 2024 name no kind.
    pub fn named(name: Option<&str>, tokens: &[String]) -> Result<Self> {
        let plain = |words| Self {
            words,
            normalizes_to_nfc: false,
            ignores_merges: false,
            adds_bos: false,
        };
        // GPT-2 never joins a full stop and a line break in a token, and its successors do.
        let joins_breaks = || tokens.iter().any(|token| token == ".\u{10a}");
        Ok(match name {
            None if !joins_breaks() => plain(Words::Gpt2),
            None => bail!("tokenizer.ggml.pre is missing: convert the model again"),
            Some("gpt-2" | "gpt2" | "phi-2" | "roberta-bpe") => plain(Words::Gpt2),
            Some("mpt" | "olmo") => Self { normalizes_to_nfc: true, ..plain(Words::Gpt2) },
            Some("smollm" | "starcoder" | "refact") => plain(Words::Gpt2Digits),
            Some("stablelm2") => plain(Words::Gpt4(1)),
            Some("qwen2" | "deepseek-r1-qwen") => Self { normalizes_to_nfc: true, ..plain(Words::Gpt4(1)) },
            Some("dbrx") => plain(Words::Gpt4(3)),
            Some("smaug-bpe" | "glm4" | "chatglm-bpe") => Self { ignores_merges: true, ..plain(Words::Gpt4(3)) },
            Some("llama-bpe" | "llama3" | "llama-v3" | "lfm2") => Self { ignores_merges: true, adds_bos: true, ..plain(Words::Gpt4(3)) },
            Some(name) => bail!("tokenizer.ggml.pre is {name:?}, which is not supported: use the model's tokenizer.json"),
        })
    }

    pub fn pre_tokenizer(&self) -> Result<PreTokenizerWrapper> {
        let bytes = |splits_as_gpt2| ByteLevel::new(false, false, splits_as_gpt2).into();
        let steps = match self.words {
            Words::Gpt2 => vec![bytes(true)],
            Words::Gpt2Digits => vec![Digits::new(true).into(), bytes(true)],
            Words::Gpt4(digits) => {
                let words = [
                    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)",
                    r"[^\r\n\p{L}\p{N}]?\p{L}+",
                    &format!(r"\p{{N}}{{1,{digits}}}"),
                    r" ?[^\s\p{L}\p{N}]+[\r\n]*",
                    r"\s*[\r\n]+",
                    r"\s+(?!\S)",
                    r"\s+",
                ];
                let split = Split::new(SplitPattern::Regex(words.join("|")), Isolated, false);
                vec![split.map_err(Error::wrap)?.into(), bytes(false)]
            }
        };
        Ok(Sequence::new(steps).into())
    }
}
