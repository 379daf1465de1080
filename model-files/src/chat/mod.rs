//! Turns what the user typed into the tokens that the model expects.

mod json;
mod template;

pub use template::Template;

use anyhow::{anyhow, Context, Result};
use json::MARKS;
use tokenizers::{Model, OffsetType, PreTokenizer, Tokenizer};

/// The prompt as a user's turn if the model has a chat template, else as text to continue.
/// `render` is [`Template::render`], or that in another process.
///
/// Only the template makes control tokens. In the prompt, their spelling is broken up by a mark,
/// which goes again once the tokenizer has looked for them.
pub fn prompt_tokens(
    tokenizer: &Tokenizer,
    template: Option<&Template>,
    prompt: &str,
    render: impl FnOnce(&Template, &str) -> Result<String>,
) -> Result<Vec<u32>> {
    let source = template.map_or("", |template| &template.source);
    let mut marks = MARKS;
    let mark = marks.find(|&mark| !prompt.contains(mark) && !source.contains(mark));
    let mark = mark.context("the prompt holds all the noncharacters from U+FDD0 to U+FDEF")?;
    let mut text = prompt.to_owned();
    for token in tokenizer.get_added_tokens_decoder().values() {
        // Tags such as <tool_call> steer a model without being marked as special.
        let is_tag = token.content.starts_with(['<', '[']) && source.contains(&token.content);
        if (token.special || is_tag) && text.contains(&token.content) {
            let broken: String = token.content.chars().flat_map(|c| [c, mark]).collect();
            text = text.replace(&token.content, &broken);
        }
    }
    if let Some(template) = template {
        text = render(template, &text).context("cannot apply the model's chat template")?;
    }
    // A template writes the first token itself.
    encode(tokenizer, &text, mark, template.is_none()).map_err(|error| anyhow!(error))
}

fn encode(
    tokenizer: &Tokenizer,
    text: &str,
    mark: char,
    add_special: bool,
) -> tokenizers::Result<Vec<u32>> {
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
    let encoding = pieces.into_encoding(None, 0, OffsetType::None)?;
    Ok(tokenizer
        .post_process(encoding, None, add_special)?
        .get_ids()
        .to_vec())
}

/// A `tokenizer.json` may keep the truncation and padding of its last use, which Transformers drops.
pub(crate) fn parse_tokenizer(json: &str) -> Result<Tokenizer> {
    let mut tokenizer: Tokenizer = json.parse().map_err(anyhow::Error::from_boxed)?;
    tokenizer
        .with_truncation(None)
        .map_err(anyhow::Error::from_boxed)?;
    tokenizer.with_padding(None);
    Ok(tokenizer)
}
