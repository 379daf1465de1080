//! Turns what the user typed into the tokens that the model expects.

mod conversation;
mod encoder;
mod json;
mod template;

pub use conversation::{Conversation, Render};
pub use encoder::Encoder;
pub use template::{local_time, Chat, Message, Rendered, Template};

use anyhow::Result;
use tokenizers::Tokenizer;

/// The prompt as a user's turn if the model has a chat template, else as text to continue.
pub fn prompt_tokens(
    tokenizer: &Tokenizer,
    template: Option<&Template>,
    prompt: &str,
    render: Render,
) -> Result<Vec<u32>> {
    if let Some(template) = template {
        return Ok(Conversation::new(tokenizer, template, None, render)
            .prompt(prompt)?
            .tokens);
    }
    let encoder = Encoder::new(tokenizer, None);
    let mark = encoder.mark(&[prompt])?;
    let encoding = encoder.encode(&encoder.escape(prompt, mark), mark, true)?;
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
