//! Turns what the user typed into the tokens that the model expects.

mod encoder;
mod json;
mod template;

pub use encoder::Encoder;
pub use template::{local_time, Chat, Message, Rendered, Template};

use anyhow::{Context, Result};
use tokenizers::Tokenizer;

/// The prompt as a user's turn if the model has a chat template, else as text to continue.
/// `render` is [`Template::render`], or that in another process.
pub fn prompt_tokens(
    tokenizer: &Tokenizer,
    template: Option<&Template>,
    prompt: &str,
    render: impl FnOnce(&Template, &str) -> Result<String>,
) -> Result<Vec<u32>> {
    let encoder = Encoder::new(tokenizer, template);
    let mark = encoder.mark(&[prompt])?;
    let mut text = encoder.escape(prompt, mark);
    if let Some(template) = template {
        text = render(template, &text).context("cannot apply the model's chat template")?;
    }
    // A template writes the first token itself.
    let encoding = encoder.encode(&text, mark, template.is_none())?;
    Ok(encoding.get_ids().to_vec())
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
