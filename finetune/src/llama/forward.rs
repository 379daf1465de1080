//! The forward pass, a layer at a time. Activations have a row for each token of the batch.

use super::weights::Llama;
use crate::adapter::{Adapter, Pair};
use crate::shape::Projection::{self, *};
use anyhow::Result;
use candle_core::{Module, Tensor, D};
use candle_nn::ops::{rms_norm, sdpa};
use candle_nn::rotary_emb::{rope, rope_i};
use model_files::convert::interleave_halves;
use std::collections::BTreeMap;

/// Fused attention takes heads of a multiple of this many elements.
const HEAD_STEP: usize = 8;

/// An adapter as one model applies it: scaled, in its dtype, and with its order of rows.
#[derive(Default)]
pub struct Deltas(BTreeMap<(usize, Projection), Pair>);

/// One layer's KV cache.
pub type KeysAndValues = Option<(Tensor, Tensor)>;

/// RoPE's tables for the positions of each text in a batch.
#[derive(Clone)]
pub struct Places {
    cos: Tensor,
    sin: Tensor,
}

impl Places {
    pub fn count(&self) -> usize {
        self.cos.dims()[0]
    }

    pub fn narrow(&self, start: usize, count: usize) -> Result<Self> {
        Ok(Self {
            cos: self.cos.narrow(0, start, count)?,
            sin: self.sin.narrow(0, start, count)?,
        })
    }
}

impl Llama {
    /// Gradients flow through this to the adapter's own matrices.
    pub fn deltas(&self, adapter: &Adapter) -> Result<Deltas> {
        let mut deltas = Deltas::default();
        for (&(layer, projection), pair) in &adapter.pairs {
            let mut b = (pair.b.to_device(&self.device)? * adapter.scale())?;
            if self.is_interleaved && matches!(projection, Q | K) {
                b = interleave_halves(&b, self.shape.head)?;
            }
            let pair = Pair {
                a: pair.a.to_device(&self.device)?.to_dtype(self.dtype)?,
                b: b.to_dtype(self.dtype)?,
            };
            deltas.0.insert((layer, projection), pair);
        }
        Ok(deltas)
    }

    /// The first `count` positions.
    pub fn places(&self, count: usize) -> Result<Places> {
        let (cos, sin) = self.rope.tables(count, self.dtype, &self.device)?;
        Ok(Places { cos, sin })
    }

    pub fn embed(&self, ids: &Tensor) -> Result<Tensor> {
        Ok(self.embedding.embedding(&ids.flatten_all()?)?)
    }

    /// The tokens follow those in `cache`, and join them.
    pub fn layer(
        &self,
        layer: usize,
        x: &Tensor,
        deltas: &Deltas,
        places: &Places,
        cache: &mut KeysAndValues,
    ) -> Result<Tensor> {
        let weights = &self.layers[layer];
        let project = |projection: Projection, x: &Tensor| {
            let frozen = weights.projections[projection as usize].forward(x)?;
            match deltas.0.get(&(layer, projection)) {
                Some(Pair { a, b }) => frozen + x.matmul(&a.t()?)?.matmul(&b.t()?)?,
                None => Ok(frozen),
            }
        };
        let normed = rms_norm(x, &weights.attention_norm, self.epsilon)?;
        let inputs = [
            project(Q, &normed)?,
            project(K, &normed)?,
            project(V, &normed)?,
        ];
        let x = (x + project(O, &self.attend(inputs, places, cache)?)?)?;
        let normed = rms_norm(&x, &weights.mlp_norm, self.epsilon)?;
        let gated = (project(Gate, &normed)?.silu()? * project(Up, &normed)?)?;
        Ok((x + project(Down, &gated)?)?)
    }

    fn attend(
        &self,
        [q, k, v]: [Tensor; 3],
        places: &Places,
        cache: &mut KeysAndValues,
    ) -> Result<Tensor> {
        let (rows, length, head) = (q.dim(0)?, places.count(), self.shape.head);
        let by_head = |x: Tensor| {
            x.reshape((rows / length, length, (), head))?
                .transpose(1, 2)
        };
        let turn = if self.is_interleaved { rope_i } else { rope };
        let turned = |x| turn(&by_head(x)?.contiguous()?, &places.cos, &places.sin);
        let padded =
            |x: Tensor| x.pad_with_zeros(D::Minus1, 0, head.next_multiple_of(HEAD_STEP) - head);
        let (q, mut k, mut v) = (
            padded(turned(q)?)?,
            padded(turned(k)?)?,
            padded(by_head(v)?)?,
        );
        if let Some((keys, values)) = cache.take() {
            (k, v) = (Tensor::cat(&[keys, k], 2)?, Tensor::cat(&[values, v], 2)?);
        }
        let mixed = sdpa(&q, &k, &v, None, true, (head as f32).sqrt().recip(), 1.)?;
        *cache = Some((k, v));
        Ok(mixed
            .narrow(D::Minus1, 0, head)?
            .transpose(1, 2)?
            .reshape((rows, ()))?)
    }

    /// In f32, for rows of the last layer's result.
    pub fn logits(&self, x: &Tensor) -> Result<Tensor> {
        let normed = rms_norm(x, &self.norm, self.epsilon)?;
        Ok(self
            .output
            .forward(&normed)?
            .to_dtype(candle_core::DType::F32)?)
    }
}
