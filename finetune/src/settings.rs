//! All that decides a run's result, apart from the model and the data.

use crate::shape::Projection;
use anyhow::{ensure, Result};
use candle_core::DType;
use std::f64::consts::PI;

/// Each is the command's option of that name.
#[derive(Clone, Debug)]
pub struct Settings {
    pub rank: usize,
    pub alpha: f64,
    pub targets: Vec<Projection>,
    pub learning_rate: f64,
    pub warmup: usize,
    pub cosine: bool,
    pub weight_decay: f64,
    /// Zero clips nothing.
    pub clip: f64,
    pub batch_size: usize,
    pub accumulate: usize,
    pub length: usize,
    pub seed: u64,
    pub dtype: DType,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            rank: 8,
            alpha: 16.,
            targets: Projection::ALL.into(),
            learning_rate: 2e-4,
            warmup: 0,
            cosine: false,
            weight_decay: 0.,
            clip: 1.,
            batch_size: 4,
            accumulate: 1,
            length: 512,
            seed: 0,
            dtype: DType::F32,
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        for (name, value) in [
            ("rank", self.rank as f64),
            ("alpha", self.alpha),
            ("learning-rate", self.learning_rate),
            ("batch-size", self.batch_size as f64),
            ("accumulate", self.accumulate as f64),
            ("length", self.length as f64),
        ] {
            ensure!(
                value.is_finite() && value > 0.,
                "--{name} is {value}, and must be a number above zero"
            );
        }
        for (name, value) in [("weight-decay", self.weight_decay), ("clip", self.clip)] {
            ensure!(
                value.is_finite() && value >= 0.,
                "--{name} is {value}, and must be a number from zero up"
            );
        }
        ensure!(!self.targets.is_empty(), "--targets names no projection");
        ensure!(
            matches!(self.dtype, DType::F32 | DType::BF16),
            "--dtype must be f32 or bf16, since f16 is too narrow for gradients"
        );
        Ok(())
    }

    pub fn examples_in_step(&self) -> usize {
        self.batch_size.saturating_mul(self.accumulate)
    }

    /// For the step after `done` others, of `steps` in all.
    pub fn learning_rate_at(&self, done: usize, steps: usize) -> f64 {
        let share = match done.checked_sub(self.warmup) {
            None => (done + 1) as f64 / self.warmup as f64,
            Some(past) if self.cosine => {
                (1. + (PI * past as f64 / steps.saturating_sub(self.warmup) as f64).cos()) / 2.
            }
            Some(_) => 1.,
        };
        self.learning_rate * share
    }

    /// As a checkpoint stores them. The number of steps matters only to the cosine.
    pub(crate) fn as_options(&self, steps: usize) -> Vec<(&'static str, String)> {
        let targets = Projection::ALL.iter().filter(|p| self.targets.contains(p));
        let cosine = self.cosine.then(|| format!("over {steps} steps"));
        vec![
            ("rank", self.rank.to_string()),
            ("alpha", self.alpha.to_string()),
            (
                "targets",
                Vec::from_iter(targets.map(|p| p.name())).join(","),
            ),
            ("learning-rate", self.learning_rate.to_string()),
            ("warmup", self.warmup.to_string()),
            ("cosine", cosine.unwrap_or("off".into())),
            ("weight-decay", self.weight_decay.to_string()),
            ("clip", self.clip.to_string()),
            ("batch-size", self.batch_size.to_string()),
            ("accumulate", self.accumulate.to_string()),
            ("length", self.length.to_string()),
            ("seed", self.seed.to_string()),
            ("dtype", self.dtype.as_str().into()),
        ]
    }
}
