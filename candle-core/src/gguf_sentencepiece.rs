//! The vocabularies that GGUF calls `llama`: SentencePiece's BPE, as Llama 2, Mistral, Gemma and
//! Phi-3 have it. The file gives each piece a score, where `tokenizers` wants a list of merges.

use crate::quantized::gguf_file::{Content, Value};
use crate::{bail, Context, Error, Result};
use tokenizers::decoders::{byte_fallback::ByteFallback, fuse::Fuse, strip::Strip};
use tokenizers::models::bpe::{Merges, Vocab, BPE};
use tokenizers::normalizers::{Prepend, Replace};
use tokenizers::{decoders, normalizers, DecoderWrapper, NormalizerWrapper, Tokenizer};

const SPACE: &str = "\u{2581}";
/// Finding a piece's merges takes the square of its length. Real ones have under 100 bytes.
const MAX_PIECE_BYTES: usize = 1024;
/// In `tokenizer.ggml.token_type`.
const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const USER_DEFINED: i32 = 4;

/// With no special tokens yet.
pub(crate) fn tokenizer(file: &Content, tokens: &[String], vocab: Vocab) -> Result<Tokenizer> {
    let scores = for_each_token(file, "scores", tokens, Value::to_f32)?;
    let types = for_each_token(file, "token_type", tokens, Value::to_i32)?;
    let merges = merges(tokens, &vocab, &scores, &types)?;
    let mut model = BPE::builder().vocab_and_merges(vocab, merges);
    if let Some(unknown) = types.iter().position(|&kind| kind == UNKNOWN) {
        model = model.unk_token(tokens[unknown].clone());
    }
    let model = model.byte_fallback(true).fuse_unk(true).build();
    let mut tokenizer = Tokenizer::new(model.map_err(Error::wrap)?);

    let replace = |from, to| Replace::new(from, to).map_err(Error::wrap);
    let mut before: Vec<NormalizerWrapper> = vec![replace(" ", SPACE)?.into()];
    let mut after: Vec<DecoderWrapper> = vec![
        replace(SPACE, " ")?.into(),
        ByteFallback::new().into(),
        Fuse::new().into(),
    ];
    let adds_space = file.metadata.get("tokenizer.ggml.add_space_prefix");
    if adds_space.map_or(Ok(true), Value::to_bool)? {
        before.push(Prepend::new(SPACE.into()).into());
        after.push(Strip::new(' ', 1, 0).into());
    }
    let before = normalizers::Sequence::new(before);
    tokenizer
        .with_normalizer(Some(before))
        .map_err(Error::wrap)?;
    tokenizer.with_decoder(Some(decoders::sequence::Sequence::new(after)));
    Ok(tokenizer)
}

/// Phi-3's tags take the white space after them, which its files do not say.
pub(crate) fn strips_after(file: &Content, token: &str) -> bool {
    let is =
        |key, wanted: &str| matches!(file.metadata.get(key), Some(Value::String(s)) if s == wanted);
    is("general.architecture", "phi3")
        && is("tokenizer.ggml.model", "llama")
        && !["<unk>", "<s>", "<|endoftext|>"].contains(&token)
}

fn for_each_token<T>(
    file: &Content,
    name: &str,
    tokens: &[String],
    read: fn(&Value) -> Result<T>,
) -> Result<Vec<T>> {
    let key = format!("tokenizer.ggml.{name}");
    let list = || -> Result<Vec<T>> {
        let values = file.metadata.get(&key).context("it is missing")?.to_vec()?;
        if values.len() != tokens.len() {
            bail!("it has {} values for {} tokens", values.len(), tokens.len())
        }
        values.iter().map(read).collect()
    };
    list().with_context(|| format!("cannot read {key}"))
}

/// Every way to make a piece of two others, those of the highest score first.
fn merges(tokens: &[String], vocab: &Vocab, scores: &[f32], types: &[i32]) -> Result<Merges> {
    let is_piece = |id: usize| matches!(types[id], NORMAL | USER_DEFINED);
    let mut order: Vec<_> = (0..tokens.len()).filter(|&id| is_piece(id)).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let mut merges = Merges::new();
    for id in order {
        let piece = &tokens[id];
        if piece.len() > MAX_PIECE_BYTES {
            bail!("the token {id} has more than {MAX_PIECE_BYTES} bytes")
        }
        let splits = piece.char_indices().skip(1).filter_map(|(at, _)| {
            let (left, right) = piece.split_at(at);
            Some((*vocab.get(left)? as usize, *vocab.get(right)? as usize))
        });
        let mut splits: Vec<_> = splits.collect();
        splits.sort_unstable();
        let text = |(left, right): (usize, usize)| (tokens[left].clone(), tokens[right].clone());
        merges.extend(splits.into_iter().map(text));
    }
    Ok(merges)
}
