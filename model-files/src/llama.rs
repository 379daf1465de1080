//! The generation loop. Nothing in it depends on the kind of device.

use crate::folder::ModelFolder;
use crate::gguf::GgufFile;
use anyhow::{ensure, Result};
use candle_core::{DType, Device, Tensor};
use candle_transformers::models::llama::{Cache, Llama};
use candle_transformers::models::quantized_llama::ModelWeights;
use std::time::{Duration, Instant};

pub struct Generator {
    model: Box<dyn Decoder>,
    /// The most tokens that the model takes.
    context: usize,
    end_tokens: Vec<u32>,
    device: Device,
}

/// A model with its KV cache.
pub trait Decoder {
    /// The logits of the token after `ids`, a batch of one, which follow `position` earlier tokens.
    /// Zero starts a new text.
    fn decode(&mut self, ids: &Tensor, position: usize) -> Result<Tensor>;
}

struct Floats {
    llama: Llama,
    empty: Cache,
    cache: Cache,
}

impl Decoder for Floats {
    fn decode(&mut self, ids: &Tensor, position: usize) -> Result<Tensor> {
        if position == 0 {
            self.cache.clone_from(&self.empty);
        }
        Ok(self.llama.forward(ids, position, &mut self.cache)?)
    }
}

impl Decoder for ModelWeights {
    fn decode(&mut self, ids: &Tensor, position: usize) -> Result<Tensor> {
        Ok(self.forward(ids, position)?)
    }
}

pub struct Generated {
    pub tokens: Vec<u32>,
    /// Until the first token, which comes out of the pass over the prompt.
    pub prompt_time: Duration,
    /// From the first token to the last.
    pub decode_time: Duration,
}

impl Generator {
    pub fn new(
        model: impl Decoder + 'static,
        context: usize,
        end_tokens: Vec<u32>,
        device: &Device,
    ) -> Self {
        Self {
            model: Box::new(model),
            context,
            end_tokens,
            device: device.clone(),
        }
    }

    pub fn load(folder: &ModelFolder, dtype: DType, device: &Device) -> Result<Self> {
        let config = folder.llama_config()?;
        let empty = Cache::new(true, dtype, &config, device)?;
        let model = Floats {
            llama: Llama::load(folder.weights(dtype, device)?, &config)?,
            cache: empty.clone(),
            empty,
        };
        let context = config.max_position_embeddings;
        Ok(Self::new(model, context, folder.end_tokens()?, device))
    }

    pub fn load_gguf(file: &GgufFile, device: &Device) -> Result<Self> {
        let model = file.weights(device)?;
        Ok(Self::new(model, file.context(), file.end_tokens(), device))
    }

    /// For the token after `tokens`, which follow `position` earlier ones. Zero starts a new text.
    pub fn logits(&mut self, tokens: &[u32], position: usize) -> Result<Tensor> {
        let ids = Tensor::new(tokens, &self.device)?.unsqueeze(0)?;
        Ok(self.model.decode(&ids, position)?.squeeze(0)?)
    }

    /// Takes the likeliest token, up to `limit` times or until the model ends its text.
    pub fn generate(
        &mut self,
        prompt: &[u32],
        limit: usize,
        mut on_token: impl FnMut(u32) -> Result<()>,
    ) -> Result<Generated> {
        let context = self.context;
        ensure!(!prompt.is_empty(), "the prompt is empty");
        ensure!(
            prompt.len() < context,
            "the prompt has {} tokens, and the model's context holds {context}",
            prompt.len()
        );
        let limit = limit.min(context - prompt.len());
        self.device.synchronize()?;

        let start = Instant::now();
        let mut prompt_time = None;
        let (mut tokens, mut input, mut position) = (Vec::new(), prompt.to_vec(), 0);
        while tokens.len() < limit {
            let token = self.logits(&input, position)?.argmax(0)?.to_scalar()?;
            prompt_time.get_or_insert_with(|| start.elapsed());
            tokens.push(token);
            if self.end_tokens.contains(&token) {
                break;
            }
            on_token(token)?;
            position += input.len();
            input = vec![token];
        }
        let prompt_time = prompt_time.unwrap_or_default();
        Ok(Generated {
            tokens,
            prompt_time,
            decode_time: start.elapsed() - prompt_time,
        })
    }
}
