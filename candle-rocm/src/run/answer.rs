//! Prints one answer as it comes, and then how fast that was.

use anyhow::{anyhow, Result};
use indicatif::{ProgressBar, ProgressFinish};
use model_files::generate::{Generated, Generator, Prompt};
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::time::Duration;
use tokenizers::Tokenizer;

pub struct Answerer<'a> {
    pub generator: Generator,
    pub tokenizer: &'a Tokenizer,
    /// The most tokens of an answer.
    pub limit: usize,
}

impl Answerer<'_> {
    /// Gives the text and its tokens.
    pub fn answer(
        &mut self,
        prompt: &Prompt,
        stops: impl Fn() -> bool,
    ) -> Result<(String, Vec<u32>)> {
        let (mut decoder, mut whole) = (self.tokenizer.decode_stream(true), String::new());
        let mut stdout = io::stdout().lock();
        let mut reading = Some(spinner());
        let generated = self.generator.generate(prompt, self.limit, |token| {
            reading.take();
            // A character may take several tokens, and there is no text until its last.
            let text = decoder
                .step(token)
                .map_err(|error| anyhow!(error))?
                .unwrap_or_default();
            stdout.write_all(text.as_bytes())?;
            stdout.flush()?;
            whole += &text;
            Ok(match stops() {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            })
        })?;
        drop(reading);
        writeln!(stdout)?;
        eprintln!();
        if !generated.is_complete && !stops() {
            match generated.tokens.len() == self.limit {
                true => eprintln!("Stopped after {} tokens: --tokens allows more.", self.limit),
                false => eprintln!("Stopped, since the model's context is full."),
            }
        }
        report_speed(prompt.tokens.len(), &generated);
        Ok((whole, generated.tokens))
    }
}

/// On a terminal, it turns until it is dropped.
pub fn spinner() -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

fn report_speed(prompt_length: usize, generated: &Generated) {
    let line = |what: &str, count: usize, time: Duration| {
        let seconds = time.as_secs_f64();
        let rate = count as f64 / seconds;
        eprintln!("{what}: {count} tokens in {seconds:.2} s, {rate:.2} tokens/s");
    };
    let prompt = match generated.cached {
        0 => "Prompt".to_owned(),
        cached => format!("Prompt, after {cached} cached"),
    };
    line(
        &prompt,
        prompt_length - generated.cached,
        generated.prompt_time,
    );
    if let count @ 1.. = generated.tokens.len() - 1 {
        line("Generated after the first", count, generated.decode_time);
    }
}
