//! Calls each model as its users do.

mod calls;
mod codecs;
pub mod decoders;
mod diffusion;
mod encoders;
mod ggufs;
mod multimodal;
mod seq2seq;
mod unreferenced;
mod vision;

pub use calls::Outputs;

use crate::Trial;
use anyhow::{bail, Result};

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
