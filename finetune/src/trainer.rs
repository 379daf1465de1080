//! The training step: loss, gradients, clipping and AdamW.

use crate::adapter::Adapter;
use crate::backward::Pass;
use crate::batch::{groups, Batch};
use crate::data::Example;
use crate::llama::{Deltas, Llama};
use crate::peers::{Alone, Peers};
use crate::settings::Settings;
use anyhow::{ensure, Context, Result};
use candle_core::backprop::GradStore;
use candle_core::{DType, Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};
use std::sync::Arc;

pub struct Trainer {
    model: Llama,
    /// Its matrices are the variables, in f32.
    adapter: Adapter,
    pub(crate) optimizer: AdamW,
    settings: Settings,
    /// About how much memory may go to activations that then need not be computed again.
    pub activation_bytes: usize,
    /// Each must be given the same examples, and takes its share of them.
    pub peers: Arc<dyn Peers>,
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
            peers: Arc::new(Alone),
        })
    }

    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// Every counted token weighs the same, however the examples fall into batches. If the loss or
    /// a gradient is not finite, it fails and changes nothing.
    pub fn step(&mut self, examples: &[&Example], learning_rate: f64) -> Result<Step> {
        let own = self.gradient(&self.peers.share(examples), counted(examples)?)?;
        let (all, count) = (self.peers.sum(&own)?, self.parameters());
        let (gradient, loss) = (all.narrow(0, 0, count)?, finite("loss", &all.get(count)?)?);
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
        let losses = (self.batches(&self.peers.share(examples)))
            .map(|batch| Pass::new(&self.model, &batch?, tokens)?.loss(&frozen));
        let own = match &losses.collect::<Result<Vec<_>>>()?[..] {
            [] => Tensor::zeros((), DType::F32, &self.model.device)?,
            losses => Tensor::stack(losses, 0)?.sum_all()?,
        };
        finite("loss", &self.peers.sum(&own)?)
    }

    fn parameters(&self) -> usize {
        self.adapter.matrices().map(Tensor::elem_count).sum()
    }

    /// The gradient of these examples' part of a mean over `tokens` tokens, and then that part. They
    /// are one vector, so that one collective adds the ranks' parts up to the whole step's.
    fn gradient(&self, examples: &[&Example], tokens: usize) -> Result<Tensor> {
        if examples.is_empty() {
            let count = self.parameters() + 1;
            return Ok(Tensor::zeros(count, DType::F32, &self.model.device)?);
        }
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
        let mut parts = sums.context("a matrix of the adapter got no gradient")?;
        parts.push(Tensor::stack(&losses, 0)?.sum_keepdim(0)?);
        Ok(Tensor::cat(&parts, 0)?)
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
