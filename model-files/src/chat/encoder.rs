//! Keeps a user's text from becoming control tokens, which only a template may make.
//!
//! In the user's text, their spelling is broken up by a *mark*, which goes again once the
//! tokenizer has looked for them.

use super::json::MARKS;
use super::template::Template;
use anyhow::{Context, Result};
use tokenizers::{AddedToken, Encoding, Model, OffsetType, PreTokenizer, Tokenizer};

pub struct Encoder<'a> {
    tokenizer: &'a Tokenizer,
    source: &'a str,
    controls: Vec<AddedToken>,
}

impl<'a> Encoder<'a> {
    pub fn new(tokenizer: &'a Tokenizer, template: Option<&'a Template>) -> Self {
        let source = template.map_or("", |template| &template.source);
        let added = tokenizer.get_added_tokens_decoder().into_values();
        let controls = added.filter(|token| {
            // Tags such as <tool_call> steer a model without being marked as special.
            let is_tag = token.content.starts_with(['<', '[']) && source.contains(&token.content);
            token.special || is_tag
        });
        Self {
            tokenizer,
            source,
            controls: controls.collect(),
        }
    }

    /// One that is in none of these texts.
    pub fn mark(&self, texts: &[&str]) -> Result<char> {
        let mut marks = MARKS;
        let mark = marks
            .find(|&mark| !(texts.iter().chain([&self.source])).any(|text| text.contains(mark)));
        mark.context("the text holds all the noncharacters from U+FDD0 to U+FDEF")
    }

    pub fn escape(&self, text: &str, mark: char) -> String {
        broken_up(text, mark, self.controls.iter())
    }

    /// A model's own answer keeps its tags, such as `<think>`. Special tokens never became text.
    pub fn escape_answer(&self, text: &str, mark: char) -> String {
        broken_up(
            text,
            mark,
            self.controls.iter().filter(|token| token.special),
        )
    }

    /// The offsets count the bytes of `text`, marks included.
    pub fn encode(&self, text: &str, mark: char, add_special: bool) -> Result<Encoding> {
        let tokenizer = self.tokenizer;
        let encode = || {
            let added = tokenizer.get_added_vocabulary();
            let mut pieces = added.extract_and_normalize(tokenizer.get_normalizer(), text);
            pieces.normalize(|piece| {
                piece.filter(|c| c != mark);
                Ok(())
            })?;
            if let Some(splitter) = tokenizer.get_pre_tokenizer() {
                splitter.pre_tokenize(&mut pieces)?;
            }
            pieces.tokenize(|piece| tokenizer.get_model().tokenize(piece.get()))?;
            let encoding = pieces.into_encoding(None, 0, OffsetType::Byte)?;
            tokenizer.post_process(encoding, None, add_special)
        };
        encode().map_err(anyhow::Error::from_boxed)
    }
}

fn broken_up<'a>(text: &str, mark: char, controls: impl Iterator<Item = &'a AddedToken>) -> String {
    let mut text = text.to_owned();
    for control in controls.map(|token| &token.content) {
        if text.contains(control) {
            let broken: String = control.chars().flat_map(|c| [c, mark]).collect();
            text = text.replace(control, &broken);
        }
    }
    text
}
