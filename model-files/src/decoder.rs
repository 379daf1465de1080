//! A model with its KV cache, whatever its architecture.

use anyhow::Result;
use candle_core::Tensor;

pub trait Decoder {
    /// The logits of the token after `ids`, a batch of one, which follow `position` earlier tokens.
    fn decode(&mut self, ids: &Tensor, position: usize) -> Result<Tensor>;

    /// A copy that goes on from the same text. It shares the weights and the cache so far.
    fn fork(&self) -> Box<dyn Decoder>;
}

/// Candle's decoders share no trait, but each can be cloned and has a function like this one.
pub fn boxed<M: Clone + 'static, E: Into<anyhow::Error> + 'static>(
    model: M,
    forward: fn(&mut M, &Tensor, usize) -> Result<Tensor, E>,
) -> Box<dyn Decoder> {
    Box::new(Model { model, forward })
}

struct Model<M, E> {
    model: M,
    forward: fn(&mut M, &Tensor, usize) -> Result<Tensor, E>,
}

impl<M: Clone + 'static, E: Into<anyhow::Error> + 'static> Decoder for Model<M, E> {
    fn decode(&mut self, ids: &Tensor, position: usize) -> Result<Tensor> {
        (self.forward)(&mut self.model, ids, position).map_err(Into::into)
    }

    fn fork(&self) -> Box<dyn Decoder> {
        boxed(self.model.clone(), self.forward)
    }
}
