//! Which examples are held out, and which each step takes. Both follow from the seed alone, so a
//! step's number is all that a checkpoint needs of the position in the data.

use super::example::Example;
use anyhow::{ensure, Result};
use sha2::{Digest, Sha256};

/// More would tell little more, and take longer at each save.
const MAX_HELD_OUT: usize = 100;

pub struct Dataset {
    pub training: Vec<Example>,
    pub held_out: Vec<Example>,
}

impl Dataset {
    /// Holds out `count` examples, or else a tenth.
    pub fn split(examples: Vec<Example>, count: Option<usize>, seed: u64) -> Result<Self> {
        let total = examples.len();
        let count = count.unwrap_or(MAX_HELD_OUT.min(total / 10));
        ensure!(
            count < total,
            "holding out {count} of {total} examples leaves none to train on"
        );
        let mut is_held = vec![false; total];
        for &index in &shuffled(total, seed, u64::MAX)[..count] {
            is_held[index] = true;
        }
        let (mut training, mut held_out) = (Vec::new(), Vec::new());
        for (example, is_held) in examples.into_iter().zip(is_held) {
            if is_held {
                &mut held_out
            } else {
                &mut training
            }
            .push(example);
        }
        Ok(Self { training, held_out })
    }

    /// The examples of each step after the first `done`, without end. An epoch's last step takes
    /// what is left.
    pub fn steps(
        &self,
        size: usize,
        seed: u64,
        done: usize,
    ) -> impl Iterator<Item = Vec<&Example>> {
        let epoch = move |epoch: usize| {
            let order = shuffled(self.training.len(), seed, epoch as u64);
            let pick = |indices: &[usize]| indices.iter().map(|&at| &self.training[at]).collect();
            order.chunks(size).map(pick).collect::<Vec<_>>()
        };
        let in_epoch = self.steps_in_epoch(size);
        (done / in_epoch..).flat_map(epoch).skip(done % in_epoch)
    }

    pub fn steps_in_epoch(&self, size: usize) -> usize {
        self.training.len().div_ceil(size)
    }
}

/// By a hash, since `rand` may shuffle otherwise in the release that resumes a run.
fn shuffled(count: usize, seed: u64, epoch: u64) -> Vec<usize> {
    let mut order = Vec::from_iter(0..count);
    order.sort_by_cached_key(|&index| {
        Sha256::digest(
            [seed, epoch, index as u64]
                .map(u64::to_le_bytes)
                .as_flattened(),
        )
    });
    order
}
