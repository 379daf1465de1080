//! Chat templates, which are written for Python's Jinja as Transformers sets it up.

use anyhow::{bail, ensure, Result};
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

impl Template {
    /// One turn of the user's, and the start of the answer. Steps and output are limited, but
    /// memory is not: a few steps can double a string many times.
    pub fn render(&self, prompt: &str) -> Result<String> {
        ensure!(
            self.source.len() <= MAX_BYTES,
            "it is longer than {MAX_BYTES} bytes"
        );
        let source = self.source.replace("\r\n", "\n").replace('\r', "\n");
        // This block only marks what a model is trained on.
        let generation = Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})")?;
        let source = generation.replace_all(&source, "${1}with${2}");
        let variables = context! {
            messages => [context! { role => "user", content => prompt }],
            add_generation_prompt => true,
            tools => (),
            documents => (),
            ..Value::from_serialize(&self.tokens)
        };
        let jinja = environment();
        let mut text = Capped {
            bytes: Vec::new(),
            limit: MAX_BYTES + prompt.len(),
        };
        let template = jinja.template_from_named_str("chat_template", &source)?;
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

fn environment<'a>() -> Environment<'a> {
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
    jinja.add_function("strftime_now", |format: &str| {
        let mut text = String::new();
        let written = write!(text, "{}", chrono::Local::now().format(format));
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
