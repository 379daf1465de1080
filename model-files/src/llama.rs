//! The generation loop. Nothing in it depends on the kind of device.

use crate::folder::ModelFolder;
use crate::gguf::{self, GgufFile};
use anyhow::{ensure, Result};
use candle_core::{DType, Device, Tensor};
use candle_transformers::models::llama::{Cache, Llama};
use candle_transformers::models::quantized_llama::{ModelWeights, MAX_SEQ_LEN};
use std::time::{Duration, Instant};

pub struct Generator {
    model: Model,
    /// The most tokens that the model takes.
    context: usize,
    end_tokens: Vec<u32>,
    device: Device,
}

enum Model {
    Floats {
        llama: Llama,
        empty: Cache,
        cache: Cache,
    },
    Quantized(ModelWeights),
}

pub struct Generated {
    pub tokens: Vec<u32>,
    /// Until the first token, which comes out of the pass over the prompt.
    pub prompt_time: Duration,
    /// From the first token to the last.
    pub decode_time: Duration,
}

impl Generator {
    pub fn load(folder: &ModelFolder, dtype: DType, device: &Device) -> Result<Self> {
        let config = folder.llama_config()?;
        let empty = Cache::new(true, dtype, &config, device)?;
        Ok(Self {
            model: Model::Floats {
                llama: Llama::load(folder.weights(dtype, device)?, &config)?,
                cache: empty.clone(),
                empty,
            },
            context: config.max_position_embeddings,
            end_tokens: folder.end_tokens()?,
            device: device.clone(),
        })
    }

    pub fn load_gguf(file: &GgufFile, device: &Device) -> Result<Self> {
        let context = file.number(gguf::CONTEXT);

        Ok(Self {
            model: Model::Quantized(file.weights(device)?),
            context: context.map_or(MAX_SEQ_LEN, |tokens| tokens as usize),
            end_tokens: file.end_tokens(),
            device: device.clone(),
        })
    }

    /// For the token after `tokens`, which follow `position` earlier ones. Zero starts a new text.
    pub fn logits(&mut self, tokens: &[u32], position: usize) -> Result<Tensor> {
        let ids = Tensor::new(tokens, &self.device)?.unsqueeze(0)?;
        let logits = match &mut self.model {
            Model::Floats {
                llama,
                empty,
                cache,
            } => {
                if position == 0 {
                    cache.clone_from(empty);
                }
                llama.forward(&ids, position, cache)?
            }
            Model::Quantized(llama) => llama.forward(&ids, position)?,
        };
        Ok(logits.squeeze(0)?)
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
