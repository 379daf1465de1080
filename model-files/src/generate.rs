//! The generation loop. Nothing in it depends on the kind of device.

use crate::decoder::Decoder;
use anyhow::{ensure, Result};
use candle_core::{Device, Tensor};
use candle_transformers::generation::{LogitsProcessor, Sampling};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

pub struct Generator {
    current: Reader,
    /// Where a later prompt can go on from, if it leaves the current text.
    bookmark: Option<Reader>,
    empty: Reader,
    sampler: LogitsProcessor,
    /// The most tokens that the model takes.
    context: usize,
    end_tokens: Vec<u32>,
    device: Device,
}

/// A model, and the tokens that its cache holds.
struct Reader {
    model: Box<dyn Decoder>,
    tokens: Vec<u32>,
}

impl Reader {
    fn fork(&self) -> Self {
        Self {
            model: self.model.fork(),
            tokens: self.tokens.clone(),
        }
    }

    /// One token must be left to read, since its logits are not kept.
    fn leads_to(&self, prompt: &[u32]) -> bool {
        prompt.len() > self.tokens.len() && prompt.starts_with(&self.tokens)
    }
}

/// The tokens to go on from.
#[derive(Default)]
pub struct Prompt {
    pub tokens: Vec<u32>,
    /// So many of them are likely to start the next prompt too, even if the answer is not part of
    /// it as it was generated. A template may drop a model's reasoning, for one.
    pub lasting: usize,
}

impl From<Vec<u32>> for Prompt {
    fn from(tokens: Vec<u32>) -> Self {
        Self { tokens, lasting: 0 }
    }
}

pub struct Generated {
    pub tokens: Vec<u32>,
    /// Whether the model ended its text itself.
    pub is_complete: bool,
    /// How many of the prompt's tokens the cache held already.
    pub cached: usize,
    /// Until the first token, which comes out of the pass over the prompt.
    pub prompt_time: Duration,
    /// From the first token to the last.
    pub decode_time: Duration,
}

impl Generator {
    /// It takes the likeliest tokens, until [`Self::sample`] says otherwise.
    pub fn new(
        model: Box<dyn Decoder>,
        context: usize,
        end_tokens: Vec<u32>,
        device: &Device,
    ) -> Self {
        let empty = Reader {
            model,
            tokens: Vec::new(),
        };
        Self {
            current: empty.fork(),
            bookmark: None,
            empty,
            sampler: LogitsProcessor::from_sampling(0, Sampling::ArgMax),
            context,
            end_tokens,
            device: device.clone(),
        }
    }

    pub fn sample(&mut self, sampling: Sampling, seed: u64) {
        self.sampler = LogitsProcessor::from_sampling(seed, sampling);
    }

    pub fn also_end_at(&mut self, tokens: impl IntoIterator<Item = u32>) {
        self.end_tokens.extend(tokens);
    }

    /// For the token after `tokens`, which follow those that were read before.
    pub fn read(&mut self, tokens: &[u32]) -> Result<Tensor> {
        let ids = Tensor::new(tokens, &self.device)?.unsqueeze(0)?;
        let logits = self.current.model.decode(&ids, self.current.tokens.len())?;
        self.current.tokens.extend(tokens);
        Ok(logits.flatten_all()?)
    }

    /// Up to `limit` tokens, or until the model ends its text or `on_token` breaks. Only the part
    /// of the prompt that the cache lacks is read.
    pub fn generate(
        &mut self,
        prompt: &Prompt,
        limit: usize,
        on_token: impl FnMut(u32) -> Result<ControlFlow<()>>,
    ) -> Result<Generated> {
        let (length, context) = (prompt.tokens.len(), self.context);
        ensure!(length > 0, "the prompt is empty");
        ensure!(
            length < context,
            "the prompt has {length} tokens, and the model's context holds {context}"
        );
        self.device.synchronize()?;
        let outcome = self.continue_from(prompt, limit.min(context - length), on_token);
        if outcome.is_err() {
            // Some layers' caches may have grown, and others not.
            (self.current, self.bookmark) = (self.empty.fork(), None);
        }
        outcome
    }

    fn continue_from(
        &mut self,
        prompt: &Prompt,
        limit: usize,
        mut on_token: impl FnMut(u32) -> Result<ControlFlow<()>>,
    ) -> Result<Generated> {
        let start = Instant::now();
        let bookmark = self.bookmark.take();
        if !self.current.leads_to(&prompt.tokens) {
            let bookmark = bookmark.filter(|bookmark| bookmark.leads_to(&prompt.tokens));
            self.current = bookmark.unwrap_or_else(|| self.empty.fork());
        }
        let cached = self.current.tokens.len();
        // The last token is left to give the logits.
        let lasting = prompt.lasting.min(prompt.tokens.len() - 1);
        if lasting > cached {
            self.read(&prompt.tokens[cached..lasting])?;
            self.bookmark = Some(self.current.fork());
        }
        let mut input = prompt.tokens[self.current.tokens.len()..].to_vec();
        let (mut tokens, mut prompt_time, mut is_complete) = (Vec::new(), None, false);
        while tokens.len() < limit {
            let logits = self.read(&input)?;
            let token = self.sampler.sample(&logits)?;
            prompt_time.get_or_insert_with(|| start.elapsed());
            tokens.push(token);
            is_complete = self.end_tokens.contains(&token);
            if is_complete || on_token(token)?.is_break() {
                break;
            }
            input = vec![token];
        }
        let prompt_time = prompt_time.unwrap_or_default();
        Ok(Generated {
            tokens,
            is_complete,
            cached,
            prompt_time,
            decode_time: start.elapsed() - prompt_time,
        })
    }
}
