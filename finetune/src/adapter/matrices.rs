//! An adapter in memory. Its rows are in Transformers' order, whatever form the model has.

use crate::shape::{Projection, Shape};
use anyhow::{ensure, Result};
use candle_core::{DType, Device, Tensor};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use std::collections::BTreeMap;

/// It adds `scale * b @ a` to a matrix.
#[derive(Clone)]
pub struct Pair {
    pub a: Tensor,
    pub b: Tensor,
}

#[derive(Clone)]
pub struct Adapter {
    pub rank: usize,
    pub alpha: f64,
    /// rsLoRA divides alpha by the root of the rank.
    pub is_rank_stabilized: bool,
    /// By layer and projection.
    pub pairs: BTreeMap<(usize, Projection), Pair>,
}

impl Adapter {
    /// On the CPU. As in PEFT, `a` is uniform within 1/√inputs, and `b` is zero, so the model
    /// starts unchanged.
    pub fn random(
        shape: &Shape,
        targets: &[Projection],
        rank: usize,
        alpha: f64,
        seed: u64,
    ) -> Result<Self> {
        ensure!(
            (1..=shape.width).contains(&rank),
            "the rank is {rank}, and must be from 1 to {}, the model's width",
            shape.width
        );
        let (mut random, mut pairs) = (StdRng::seed_from_u64(seed), BTreeMap::new());
        for layer in 0..shape.layers {
            for projection in Projection::ALL.into_iter().filter(|p| targets.contains(p)) {
                let (outputs, inputs) = shape.of(projection);
                let bound = (inputs as f32).sqrt().recip();
                let values = (0..rank * inputs).map(|_| random.random_range(-1f32..1.) * bound);
                let pair = Pair {
                    a: Tensor::from_iter(values, &Device::Cpu)?.reshape((rank, inputs))?,
                    b: Tensor::zeros((outputs, rank), DType::F32, &Device::Cpu)?,
                };
                pairs.insert((layer, projection), pair);
            }
        }
        Ok(Self {
            rank,
            alpha,
            is_rank_stabilized: false,
            pairs,
        })
    }

    pub fn scale(&self) -> f64 {
        let power = if self.is_rank_stabilized { 0.5 } else { 1. };
        self.alpha / (self.rank as f64).powf(power)
    }

    pub fn matrices(&self) -> impl Iterator<Item = &Tensor> {
        self.pairs.values().flat_map(|pair| [&pair.a, &pair.b])
    }

    pub fn map(&self, change: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let mut changed = self.clone();
        for pair in changed.pairs.values_mut() {
            (pair.a, pair.b) = (change(&pair.a)?, change(&pair.b)?);
        }
        Ok(changed)
    }
}
