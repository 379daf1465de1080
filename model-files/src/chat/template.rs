//! Chat templates, which are written for Python's Jinja as Transformers sets it up.

use anyhow::{bail, ensure, Result};
use chrono::{DateTime, Utc};
use minijinja::{context, Environment, Error, ErrorKind, Value};
use regex::Regex;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt::Write;
use std::io;

/// Real templates take hundreds of steps, and add a few thousand bytes.
const MAX_STEPS: u64 = 1_000_000;
const MAX_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Template {
    pub source: String,
    /// The text of `bos_token`, `eos_token` and the like.
    pub tokens: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub role: String,
    pub content: String,
}

impl Message {
    pub fn new(role: &str, content: &str) -> Self {
        Self {
            role: role.to_owned(),
            content: content.to_owned(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Chat {
    pub messages: Vec<Message>,
    /// Whether the text ends with the start of an answer.
    pub add_generation_prompt: bool,
}

impl Chat {
    pub fn bytes(&self) -> usize {
        self.messages.iter().map(|one| one.content.len()).sum()
    }
}

/// A chat's text, or why it has none.
pub type Rendered = Result<String, String>;

/// Some templates write the date. This is what they take it from: seconds since 1970, as a clock
/// in the user's time zone shows them.
pub fn local_time() -> i64 {
    chrono::Local::now().naive_local().and_utc().timestamp()
}

impl Template {
    /// `time` is a [`local_time`]. Steps and output are limited, but memory is not: a few steps
    /// can double a string many times.
    pub fn render_all(&self, chats: &[Chat], time: i64) -> Result<Vec<Rendered>> {
        ensure!(
            self.source.len() <= MAX_BYTES,
            "it is longer than {MAX_BYTES} bytes"
        );
        let source = self.source.replace("\r\n", "\n").replace('\r', "\n");
        // This block only marks what a model is trained on.
        let generation = Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})")?;
        let source = generation.replace_all(&source, "${1}with${2}");
        let jinja = environment(DateTime::from_timestamp(time, 0).unwrap_or_default());
        let template = jinja.template_from_named_str("chat_template", &source)?;
        let render = |chat| {
            self.render_one(&template, chat)
                .map_err(|error| format!("{error:#}"))
        };
        Ok(chats.iter().map(render).collect())
    }

    fn render_one(&self, template: &minijinja::Template, chat: &Chat) -> Result<String> {
        let variables = context! {
            messages => chat.messages,
            add_generation_prompt => chat.add_generation_prompt,
            tools => (),
            documents => (),
            ..Value::from_serialize(&self.tokens)
        };
        let mut text = Capped {
            bytes: Vec::new(),
            limit: MAX_BYTES + chat.bytes(),
        };
        let outcome = template.render_captured_to(variables, &mut text).map(drop);
        match outcome {
            Ok(()) => Ok(String::from_utf8(text.bytes)?),
            Err(error) => match error.kind() {
                ErrorKind::OutOfFuel => bail!("it takes more than {MAX_STEPS} steps"),
                ErrorKind::WriteFailure => {
                    bail!("it adds more than {MAX_BYTES} bytes to the prompt")
                }
                _ => Err(error.into()),
            },
        }
    }
}

fn environment<'a>(now: DateTime<Utc>) -> Environment<'a> {
    let mut jinja = Environment::new();
    jinja.set_trim_blocks(true);
    jinja.set_lstrip_blocks(true);
    jinja.set_fuel(Some(MAX_STEPS));
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_filter("tojson", super::json::dumps);
    // Templates ask this of `tools`, and only MiniJinja can iterate over none.
    jinja.add_test("iterable", |value: Value| {
        !value.is_none() && value.try_iter().is_ok()
    });
    jinja.add_function("raise_exception", |message: String| {
        Err::<(), _>(Error::new(ErrorKind::InvalidOperation, message))
    });
    jinja.add_function("strftime_now", move |format: &str| {
        let mut text = String::new();
        let written = write!(text, "{}", now.format(format));
        let unknown = |_| {
            Error::new(
                ErrorKind::InvalidOperation,
                format!("strftime_now has no format {format:?}"),
            )
        };
        written.map(|()| text).map_err(unknown)
    });
    jinja
}

struct Capped {
    bytes: Vec<u8>,
    limit: usize,
}

impl io::Write for Capped {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
