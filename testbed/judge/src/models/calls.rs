//! What the calls of every family share.

use anyhow::Result;
use candle_core::Tensor;
use std::collections::BTreeMap;

pub type Outputs = BTreeMap<String, Tensor>;

/// Takes ids and their first position, and gives the logits after the last.
pub type Step = Box<dyn FnMut(&Tensor, usize) -> candle_core::Result<Tensor>>;

/// Moves a model into a `Step`.
macro_rules! step {
    ($model:ident = $load:expr, |$ids:ident, $at:pat_param| $forward:expr) => {{
        #[allow(unused_mut)]
        let mut $model = $load;
        Box::new(move |$ids: &Tensor, $at: usize| $forward) as $crate::models::calls::Step
    }};
}
pub(super) use step;

/// For a model whose `forward` takes the position.
macro_rules! by_offset {
    ($load:expr) => {
        step!(model = $load?, |ids, at| model.forward(ids, at))
    };
}
pub(super) use by_offset;

/// For one that counts its cached keys.
macro_rules! by_cache {
    ($load:expr) => {
        step!(model = $load?, |ids, _| model.forward(ids))
    };
}
pub(super) use by_cache;

pub fn one(name: &str, output: Tensor) -> Result<Option<Outputs>> {
    Ok(Some([(name.to_owned(), output)].into()))
}

/// The logits after each chunk of `ids`, as (batch, chunk, token).
pub fn in_chunks(ids: &Tensor, start: usize, chunks: &[usize], mut step: Step) -> Result<Tensor> {
    let (mut rows, mut done) = (Vec::new(), 0);
    for &length in chunks {
        let chunk = ids.narrow(1, done, length)?.contiguous()?;
        rows.push(step(&chunk, start + done)?.flatten_from(1)?);
        done += length;
    }
    Ok(Tensor::stack(&rows, 1)?)
}

/// The last position of (batch, position, token).
pub fn last(all: Tensor) -> candle_core::Result<Tensor> {
    all.get_on_dim(1, all.dim(1)? - 1)
}
