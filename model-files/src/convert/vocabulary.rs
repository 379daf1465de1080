//! A `tokenizer.json` as the `tokenizer.ggml` keys, which are all that llama.cpp reads.

use anyhow::{bail, Context, Result};
use candle_core::quantized::gguf_file::{Content, Value, VersionedMagic};
use candle_core::quantized::tokenizer::TokenizerFromGguf;
use tokenizers::models::ModelWrapper;
use tokenizers::{
    Normalizer, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer, Tokenizer,
};

/// llama.cpp's names for the ways to split text before byte-level BPE.
const SPLITS: [&str; 9] = [
    "gpt-2",
    "smollm",
    "qwen2",
    "llama-bpe",
    "tekken",
    "gpt-4o",
    "dbrx",
    "stablelm2",
    "olmo",
];
/// Each of those splits this in its own way.
const PROBE: &str = "It'S 12345 o'clock, camelCase cafe\u{301}.\n\n  a:/\n/b  7 ";

/// In `tokenizer.ggml.token_type`.
#[derive(Clone, Copy)]
enum Kind {
    Normal = 1,
    Unknown,
    Control,
    UserDefined,
    Unused,
    Byte,
}

type Keys = Vec<(&'static str, Value)>;

/// The keys' names lack their prefix. There are as many tokens as the embeddings have `rows`.
pub fn describe(tokenizer: &Tokenizer, rows: usize) -> Result<Keys> {
    let ModelWrapper::BPE(model) = tokenizer.get_model() else {
        bail!("it is not BPE")
    };
    let merges = serde_json::to_value(model)?["merges"].take();
    let merges: Vec<(String, String)> = serde_json::from_value(merges)?;
    let added = tokenizer.get_added_tokens_decoder();
    let entry = |id: u32| {
        let Some(text) = tokenizer.id_to_token(id) else {
            return (format!("[PAD{id}]"), Kind::Unused);
        };
        let is_byte = text.len() == 6 && text.starts_with("<0x") && text.ends_with('>');
        let kind = match added.get(&id) {
            _ if model.byte_fallback && model.unk_token.as_ref() == Some(&text) => Kind::Unknown,
            _ if model.byte_fallback && is_byte => Kind::Byte,
            Some(token) if token.special => Kind::Control,
            // llama.cpp would print such a token's marks for spaces as they are.
            Some(_) if !text.contains('▁') => Kind::UserDefined,
            _ => Kind::Normal,
        };
        (text, kind)
    };
    let (tokens, kinds): (Vec<_>, Vec<_>) = (0..rows.try_into()?).map(entry).unzip();

    let encode = |special| {
        tokenizer
            .encode("a", special)
            .map_err(anyhow::Error::from_boxed)
    };
    let (bare, framed) = (encode(false)?, encode(true)?);
    let mut keys = vec![
        ("tokens", array(tokens, Value::String)),
        ("token_type", array(kinds, |kind| Value::I32(kind as i32))),
        (
            "add_bos_token",
            Value::Bool(bare.get_ids().first() != framed.get_ids().first()),
        ),
        (
            "add_eos_token",
            Value::Bool(bare.get_ids().last() != framed.get_ids().last()),
        ),
    ];
    if model.byte_fallback {
        // SentencePiece merges first the pair that makes the piece of the highest score.
        let mut scores = vec![-1e9; rows];
        for (rank, (left, right)) in merges.iter().enumerate().rev() {
            let id = tokenizer.token_to_id(&format!("{left}{right}"));
            if let Some(score) = id.and_then(|id| scores.get_mut(id as usize)) {
                *score = -(rank as f32);
            }
        }
        let adds_space = bare.get_tokens().concat().starts_with('▁');
        keys.extend([
            ("model", Value::String("llama".into())),
            ("scores", array(scores, Value::F32)),
            ("add_space_prefix", Value::Bool(adds_space)),
        ]);
    } else {
        let joined = |(left, right)| Value::String(format!("{left} {right}"));
        keys.extend([
            ("model", Value::String("gpt2".into())),
            ("pre", Value::String(split_of(tokenizer)?.into())),
            ("merges", array(merges, joined)),
        ]);
    }
    Ok(keys)
}

fn array<T>(items: Vec<T>, value: impl Fn(T) -> Value) -> Value {
    Value::Array(items.into_iter().map(value).collect())
}

/// The same split can be written in many ways, so it is known by what it does.
fn split_of(tokenizer: &Tokenizer) -> Result<&'static str> {
    let wanted = behaviour(tokenizer)?;
    for name in SPLITS {
        let keys = [
            ("model", Value::String("gpt2".into())),
            ("pre", Value::String(name.into())),
            ("tokens", Value::Array(Vec::new())),
            ("merges", Value::Array(Vec::new())),
        ];
        let file = Content {
            magic: VersionedMagic::GgufV3,
            metadata: keys
                .map(|(key, value)| (format!("tokenizer.ggml.{key}"), value))
                .into(),
            tensor_infos: Default::default(),
            tensor_data_offset: 0,
        };
        if behaviour(&Tokenizer::from_gguf(&file)?)? == wanted {
            return Ok(name);
        }
    }
    bail!("it splits text in a way that has no name here")
}

/// The probe's words, and whether a word that is a token escapes the merges.
fn behaviour(tokenizer: &Tokenizer) -> Result<(Vec<String>, bool)> {
    let splitter = tokenizer
        .get_pre_tokenizer()
        .context("it does not split text")?;
    let mut text = PreTokenizedString::from(PROBE);
    if let Some(normalizer) = tokenizer.get_normalizer() {
        (text.normalize(|text| normalizer.normalize(text))).map_err(anyhow::Error::from_boxed)?;
    }
    (splitter.pre_tokenize(&mut text)).map_err(anyhow::Error::from_boxed)?;
    let words = text.get_splits(OffsetReferential::Original, OffsetType::Byte);
    let ignores_merges =
        matches!(tokenizer.get_model(), ModelWrapper::BPE(bpe) if bpe.ignore_merges);
    Ok((
        words.iter().map(|word| word.0.to_owned()).collect(),
        ignores_merges,
    ))
}
