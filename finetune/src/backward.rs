//! One batch's loss and gradients, in bounded memory. The last layers keep their activations as
//! far as those fit. The others keep only their input, and are computed again on the way back.

use crate::batch::Batch;
use crate::llama::{Deltas, Llama, Places};
use anyhow::{Context, Result};
use candle_core::backprop::GradStore;
use candle_core::{Tensor, Var};
use candle_nn::loss::cross_entropy;
use std::ops::Range;

/// Logits are as wide as the vocabulary, so only this many rows of them exist at once.
const LOGIT_ROWS: usize = 512;

pub struct Pass<'a> {
    model: &'a Llama,
    batch: &'a Batch,
    places: Places,
    /// The loss is the sum over this batch's targets, divided by this.
    divisor: f64,
}

impl<'a> Pass<'a> {
    pub fn new(model: &'a Llama, batch: &'a Batch, divisor: usize) -> Result<Self> {
        Ok(Self {
            model,
            batch,
            places: model.places(batch.ids.dim(1)?)?,
            divisor: divisor as f64,
        })
    }

    pub fn loss(&self, deltas: &Deltas) -> Result<Tensor> {
        let x = self.model.embed(&self.batch.ids)?;
        let x = self.through(0..self.model.shape.layers, &x, deltas)?;
        let rows = x.index_select(&self.batch.rows, 0)?;
        let losses = self
            .chunks()
            .map(|(start, count)| self.loss_of(&rows.narrow(0, start, count)?, start));
        Ok(Tensor::stack(&losses.collect::<Result<Vec<_>>>()?, 0)?.sum_all()?)
    }

    /// Gives the loss, and hands `collect` the gradients of some layers at a time. `tracked` leads
    /// to the variables, and `frozen` has the same values.
    pub fn backward(
        &self,
        tracked: &Deltas,
        frozen: &Deltas,
        activation_bytes: usize,
        mut collect: impl FnMut(&mut GradStore) -> Result<()>,
    ) -> Result<Tensor> {
        let layers = self.model.shape.layers;
        let recomputed = layers.saturating_sub(activation_bytes / self.layer_bytes());
        let (mut x, mut inputs) = (self.model.embed(&self.batch.ids)?, Vec::new());
        for layer in 0..recomputed {
            let y = self.through(layer..layer + 1, &x, frozen)?;
            inputs.push(std::mem::replace(&mut x, y));
        }
        let mut carry_back = |input: &Tensor, output: Tensor, gradient: Tensor| {
            let mut gradients = (output * gradient)?.sum_all()?.backward()?;
            collect(&mut gradients)?;
            anyhow::Ok(gradients.remove(input).map(|gradient| gradient.detach()))
        };
        // The embeddings need no gradient.
        let input_of = |layer: usize, x: Tensor| match layer {
            0 => Ok(x),
            _ => Var::from_tensor(&x).map(Var::into_inner),
        };

        let x = input_of(recomputed, x)?;
        let rows =
            (self.through(recomputed..layers, &x, tracked)?).index_select(&self.batch.rows, 0)?;
        let (loss, gradient) = self.head(&rows.detach())?;
        let mut gradient = carry_back(&x, rows, gradient)?;
        for (layer, x) in inputs.into_iter().enumerate().rev() {
            let x = input_of(layer, x)?;
            let y = self.through(layer..layer + 1, &x, tracked)?;
            gradient = carry_back(&x, y, gradient.context("a layer's input got no gradient")?)?;
        }
        Ok(loss)
    }

    fn through(&self, mut layers: Range<usize>, x: &Tensor, deltas: &Deltas) -> Result<Tensor> {
        layers.try_fold(x.clone(), |x, layer| {
            self.model.layer(layer, &x, deltas, &self.places, &mut None)
        })
    }

    /// The loss of the counted rows, and its gradient by them.
    fn head(&self, rows: &Tensor) -> Result<(Tensor, Tensor)> {
        let (mut losses, mut gradients) = (Vec::new(), Vec::new());
        for (start, count) in self.chunks() {
            let chunk = Var::from_tensor(&rows.narrow(0, start, count)?)?;
            let loss = self.loss_of(&chunk, start)?;
            let gradient = loss.backward()?.remove(&chunk);
            gradients.push(gradient.context("the last layer got no gradient")?.detach());
            losses.push(loss.detach());
        }
        Ok((
            Tensor::stack(&losses, 0)?.sum_all()?,
            Tensor::cat(&gradients, 0)?,
        ))
    }

    fn chunks(&self) -> impl Iterator<Item = (usize, usize)> {
        let rows = self.batch.rows.elem_count();
        (0..rows)
            .step_by(LOGIT_ROWS)
            .map(move |start| (start, LOGIT_ROWS.min(rows - start)))
    }

    fn loss_of(&self, chunk: &Tensor, start: usize) -> Result<Tensor> {
        let count = chunk.dim(0)?;
        let targets = self.batch.targets.narrow(0, start, count)?;
        let mean = cross_entropy(&self.model.logits(chunk)?, &targets)?;
        Ok((mean * (count as f64 / self.divisor))?)
    }

    /// About what the graph of one layer holds: three results for each projection, and a few more.
    fn layer_bytes(&self) -> usize {
        let shape = &self.model.shape;
        let values = self.batch.ids.elem_count() * (26 * shape.width + 8 * shape.hidden);
        (values * self.model.dtype.size_in_bytes()).max(1)
    }
}
