//! The training step: loss, gradients, clipping and AdamW.

use crate::adapter::Adapter;
use crate::backward::Pass;
use crate::batch::{groups, Batch};
use crate::data::Example;
use crate::llama::{Deltas, Llama};
use crate::settings::Settings;
use anyhow::{ensure, Context, Result};
use candle_core::backprop::GradStore;
use candle_core::{Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};

pub struct Trainer {
    model: Llama,
    /// Its matrices are the variables, in f32.
    adapter: Adapter,
    pub(crate) optimizer: AdamW,
    settings: Settings,
    /// About how much memory may go to activations that then need not be computed again.
    pub activation_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// The mean over the counted tokens, before the update.
    pub loss: f32,
    /// Before clipping.
    pub gradient_norm: f32,
}

impl Trainer {
    pub fn new(model: Llama, adapter: &Adapter, settings: &Settings) -> Result<Self> {
        settings.check()?;
        let variable = |matrix: &Tensor| {
            Ok(Var::from_tensor(&matrix.detach().to_device(&model.device)?)?.into_inner())
        };
        let adapter = adapter.map(variable)?;
        let variables = adapter.matrices().map(Var::from_tensor);
        let parameters = ParamsAdamW {
            weight_decay: settings.weight_decay,
            ..ParamsAdamW::default()
        };
        Ok(Self {
            optimizer: AdamW::new(variables.collect::<Result<_, _>>()?, parameters)?,
            model,
            adapter,
            settings: settings.clone(),
            activation_bytes: 2 << 30,
        })
    }

    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// Every counted token weighs the same, however the examples fall into batches. If the loss or
    /// a gradient is not finite, it fails and changes nothing.
    pub fn step(&mut self, examples: &[&Example], learning_rate: f64) -> Result<Step> {
        let (loss, gradient) = self.gradient(examples, counted(examples)?)?;
        let loss = finite("loss", &loss)?;
        let gradient_norm = finite("gradient", &gradient.sqr()?.sum_all()?.sqrt()?)?;
        let (clip, norm) = (self.settings.clip, f64::from(gradient_norm));
        let share = if clip > 0. && norm > clip {
            clip / norm
        } else {
            1.
        };
        self.update(&(gradient * share)?, learning_rate)?;
        Ok(Step {
            loss,
            gradient_norm,
        })
    }

    /// The mean over the counted tokens.
    pub fn loss(&self, examples: &[&Example]) -> Result<f32> {
        let (tokens, frozen) = (counted(examples)?, self.frozen()?);
        let losses = (self.batches(examples))
            .map(|batch| Pass::new(&self.model, &batch?, tokens)?.loss(&frozen));
        finite(
            "loss",
            &Tensor::stack(&losses.collect::<Result<Vec<_>>>()?, 0)?.sum_all()?,
        )
    }

    /// These examples' part of a mean over `tokens` tokens, and its gradient as one vector. Parts
    /// add up to the whole step's.
    fn gradient(&self, examples: &[&Example], tokens: usize) -> Result<(Tensor, Tensor)> {
        let (tracked, frozen) = (self.model.deltas(&self.adapter)?, self.frozen()?);
        let mut sums: Vec<Option<Tensor>> = vec![None; self.adapter.matrices().count()];
        let mut collect = |gradients: &mut GradStore| {
            for (matrix, sum) in self.adapter.matrices().zip(&mut sums) {
                if let Some(gradient) = gradients.remove(matrix) {
                    // Its graph would keep the activations alive.
                    let part = gradient.detach().flatten_all()?;
                    *sum = Some(match sum.take() {
                        Some(earlier) => (earlier + part)?,
                        None => part,
                    });
                }
            }
            Ok(())
        };
        let mut losses = Vec::new();
        for batch in self.batches(examples) {
            let batch = batch?;
            let pass = Pass::new(&self.model, &batch, tokens)?;
            losses.push(pass.backward(&tracked, &frozen, self.activation_bytes, &mut collect)?);
        }
        let sums = sums.into_iter().collect::<Option<Vec<_>>>();
        let sums = sums.context("a matrix of the adapter got no gradient")?;
        Ok((
            Tensor::stack(&losses, 0)?.sum_all()?,
            Tensor::cat(&sums, 0)?,
        ))
    }

    fn update(&mut self, gradient: &Tensor, learning_rate: f64) -> Result<()> {
        let (mut gradients, mut start) = (GradStore::default(), 0);
        for matrix in self.adapter.matrices() {
            let own = gradient.narrow(0, start, matrix.elem_count())?;
            gradients.insert(matrix, own.reshape(matrix.shape())?);
            start += matrix.elem_count();
        }
        self.optimizer.set_learning_rate(learning_rate);
        self.optimizer.step(&gradients)?;
        // So the next step's ops are fused alike, whether it follows this one or a resume.
        Ok(self.model.device.synchronize()?)
    }

    fn frozen(&self) -> Result<Deltas> {
        self.model
            .deltas(&self.adapter.map(|matrix| Ok(matrix.detach()))?)
    }

    fn batches<'a>(&'a self, examples: &[&'a Example]) -> impl Iterator<Item = Result<Batch>> + 'a {
        let groups = groups(examples, self.settings.batch_size, self.settings.length);
        groups
            .into_iter()
            .map(|group| Batch::new(&group, &self.model.device))
    }
}

fn counted(examples: &[&Example]) -> Result<usize> {
    let counts = examples.iter().map(|example| example.targets().count());
    ensure!(
        counts.clone().min() > Some(0),
        "there must be examples, each with a token to predict"
    );
    Ok(counts.sum())
}

fn finite(name: &str, scalar: &Tensor) -> Result<f32> {
    let value: f32 = scalar.to_scalar()?;
    ensure!(
        value.is_finite(),
        "the {name} is not finite ({value}). A lower --learning-rate may help"
    );
    Ok(value)
}
