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
    /// Mistral's. A capital starts a new word, and each digit is alone.
    Tekken,
    /// The same with runs of three digits, and contractions joined to their words.
    Gpt4o,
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
            Some("tekken") => Self { ignores_merges: true, adds_bos: true, ..plain(Words::Tekken) },
            Some("gpt-4o") => plain(Words::Gpt4o),
            Some(name) => bail!("tokenizer.ggml.pre is {name:?}, which is not supported: use the model's tokenizer.json"),
        })
    }

    pub fn pre_tokenizer(&self) -> Result<PreTokenizerWrapper> {
        let bytes = |splits_as_gpt2| ByteLevel::new(false, false, splits_as_gpt2).into();
        // `breaks` are what a run of punctuation takes with it.
        let split = |words: &str, digits: usize, breaks: &str| -> Result<_> {
            let pieces = [
                words,
                &format!(r"\p{{N}}{{1,{digits}}}"),
                &format!(r" ?[^\s\p{{L}}\p{{N}}]+[{breaks}]*"),
                r"\s*[\r\n]+",
                r"\s+(?!\S)",
                r"\s+",
            ];
            let split = Split::new(SplitPattern::Regex(pieces.join("|")), Isolated, false);
            Ok(vec![split.map_err(Error::wrap)?.into(), bytes(false)])
        };
        let (lead, contraction) = (r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)");
        let (upper, lower) = (
            r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
            r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
        );
        let cased = format!("{lead}{upper}*{lower}+|{lead}{upper}+{lower}*");
        let steps = match self.words {
            Words::Gpt2 => vec![bytes(true)],
            Words::Gpt2Digits => vec![Digits::new(true).into(), bytes(true)],
            Words::Gpt4(digits) => {
                split(&format!(r"{contraction}|{lead}\p{{L}}+"), digits, r"\r\n")?
            }
            Words::Tekken => split(&cased, 1, r"\r\n/")?,
            Words::Gpt4o => split(&format!("(?:{cased}){contraction}?"), 3, r"\r\n/")?,
        };
        Ok(Sequence::new(steps).into())
    }
}
