//! Examples as the tensors of one pass through the model.

use crate::data::Example;
use anyhow::Result;
use candle_core::{Device, Tensor};

/// Padding comes after an example, where causal attention hides it, and is never among `rows`.
pub struct Batch {
    /// A row of tokens for each example.
    pub ids: Tensor,
    /// The positions whose predictions count, in all the rows together.
    pub rows: Tensor,
    pub targets: Tensor,
}

impl Batch {
    pub fn new(examples: &[&Example], device: &Device) -> Result<Self> {
        // Nothing follows from the last token.
        let inputs = |example: &&Example| example.tokens.len().saturating_sub(1);
        let length = examples.iter().map(inputs).max().unwrap_or(0);
        let (mut ids, mut rows, mut targets) = (Vec::new(), Vec::new(), Vec::new());
        for example in examples {
            let start = ids.len();
            for (position, token) in example.targets() {
                rows.push(u32::try_from(start + position)?);
                targets.push(token);
            }
            ids.extend_from_slice(&example.tokens[..inputs(example)]);
            ids.resize(start + length, 0);
        }
        Ok(Self {
            ids: Tensor::from_vec(ids, (examples.len(), length), device)?,
            rows: Tensor::new(rows, device)?,
            targets: Tensor::new(targets, device)?,
        })
    }
}

/// Groups of up to `size` examples that take up to `size * length` tokens with their padding. An
/// example that is longer than that goes alone.
pub fn groups<'a>(examples: &[&'a Example], size: usize, length: usize) -> Vec<Vec<&'a Example>> {
    let mut sorted = examples.to_vec();
    sorted.sort_by_key(|example| std::cmp::Reverse(example.tokens.len()));
    let (mut rest, mut groups) = (&sorted[..], Vec::new());
    while let Some(longest) = rest.first() {
        let fitting = size.saturating_mul(length) / longest.tokens.len().max(1);
        let (group, others) = rest.split_at(fitting.min(size).clamp(1, rest.len()));
        groups.push(group.to_vec());
        rest = others;
    }
    groups
}
