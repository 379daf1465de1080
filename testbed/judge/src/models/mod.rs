//! Calls each model as its users do.

mod codecs;
mod decoders;
mod diffusion;
mod encoders;
mod ggufs;
mod multimodal;
mod seq2seq;
pub mod unreferenced;
mod vision;

use crate::Trial;
use anyhow::{bail, Result};
use candle_core::Tensor;
use std::collections::BTreeMap;

pub type Outputs = BTreeMap<String, Tensor>;

/// Takes ids and their first position, and gives the logits after the last.
type Step = Box<dyn FnMut(&Tensor, usize) -> candle_core::Result<Tensor>>;

/// Moves a model into a `Step`.
macro_rules! step {
    ($model:ident = $load:expr, |$ids:ident, $at:pat_param| $forward:expr) => {{
        #[allow(unused_mut)]
        let mut $model = $load;
        Box::new(move |$ids: &Tensor, $at: usize| $forward) as $crate::models::Step
    }};
}
use step;

pub fn run(trial: &Trial) -> Result<Outputs> {
    let families = [
        encoders::run,
        decoders::run,
        seq2seq::run,
        vision::run,
        codecs::run,
        multimodal::run,
        diffusion::run,
        unreferenced::run,
    ];
    for family in families {
        if let Some(outputs) = family(trial)? {
            return Ok(outputs);
        }
    }
    bail!("nothing here calls {}", trial.case.facts.module)
}

fn one(name: &str, output: Tensor) -> Result<Option<Outputs>> {
    Ok(Some([(name.to_owned(), output)].into()))
}

/// The logits after each chunk of `ids`, as (batch, chunk, token).
fn in_chunks(ids: &Tensor, start: usize, chunks: &[usize], mut step: Step) -> Result<Tensor> {
    let (mut rows, mut done) = (Vec::new(), 0);
    for &length in chunks {
        let chunk = ids.narrow(1, done, length)?.contiguous()?;
        rows.push(step(&chunk, start + done)?.flatten_from(1)?);
        done += length;
    }
    Ok(Tensor::stack(&rows, 1)?)
}

/// The last position of (batch, position, token).
fn last(all: Tensor) -> candle_core::Result<Tensor> {
    all.get_on_dim(1, all.dim(1)? - 1)
}
