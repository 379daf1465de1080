//! The turns of a chat so far, as the tokens of the next prompt.

use super::encoder::Encoder;
use super::template::{local_time, Chat, Message, Rendered, Template};
use crate::generate::Prompt;
use anyhow::{ensure, Context, Result};
use tokenizers::Tokenizer;

/// [`Template::render_all`], or that in another process.
pub type Render = fn(&Template, &[Chat], i64) -> Result<Vec<Rendered>>;

pub struct Conversation<'a> {
    encoder: Encoder<'a>,
    template: &'a Template,
    render: Render,
    /// Of its start, so that a date in the template does not spoil the cache at midnight.
    time: i64,
    messages: Vec<Message>,
}

impl<'a> Conversation<'a> {
    pub fn new(
        tokenizer: &'a Tokenizer,
        template: &'a Template,
        system: Option<&str>,
        render: Render,
    ) -> Self {
        Self {
            encoder: Encoder::new(tokenizer, Some(template)),
            template,
            render,
            time: local_time(),
            messages: Vec::from_iter(system.map(|text| Message::new("system", text))),
        }
    }

    /// For the answer to `question`, after the turns so far.
    pub fn prompt(&self, question: &str) -> Result<Prompt> {
        let question = Message::new("user", question);
        let turns = Vec::from_iter(self.messages.iter().chain([&question]));
        let mark = (self.encoder).mark(&Vec::from_iter(turns.iter().map(|turn| &*turn.content)))?;
        let messages = Vec::from_iter(turns.iter().map(|turn| {
            let text = match &*turn.role {
                "assistant" => self.encoder.escape_answer(&turn.content, mark),
                _ => self.encoder.escape(&turn.content, mark),
            };
            Message::new(&turn.role, &text)
        }));
        let chats = [true, false].map(|add_generation_prompt| Chat {
            messages: messages.clone(),
            add_generation_prompt,
        });
        let render = || -> Result<_> {
            let mut texts = (self.render)(self.template, &chats, self.time)?.into_iter();
            let whole = texts.next().context("it gave no text")?;
            Ok((
                whole.map_err(anyhow::Error::msg)?,
                texts.next().and_then(Result::ok),
            ))
        };
        let (whole, closed) = render().context("cannot apply the model's chat template")?;
        ensure!(
            messages[0].role != "system" || whole.contains(messages[0].content.trim()),
            "the model's chat template has no place for a system prompt"
        );
        // A template writes the first token itself.
        let encode = |text: &str| self.encoder.encode(text, mark, false);
        let (whole, closed) = (encode(&whole)?, encode(&closed.unwrap_or_default())?);
        let common = whole.get_ids().iter().zip(closed.get_ids());
        Ok(Prompt {
            lasting: common.take_while(|(a, b)| a == b).count(),
            tokens: whole.get_ids().to_vec(),
        })
    }

    pub fn record(&mut self, question: &str, answer: &str) {
        let turns = [("user", question), ("assistant", answer)];
        (self.messages).extend(turns.map(|(role, text)| Message::new(role, text)));
    }

    /// Forgets all but the system prompt.
    pub fn clear(&mut self) {
        self.messages.retain(|message| message.role == "system");
    }
}
