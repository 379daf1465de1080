//! The ranks of a data-parallel run. Each has the whole model, and takes a share of every step.

use crate::data::Example;
use anyhow::Result;
use candle_core::{DType, Device, Tensor};

pub trait Peers: Send + Sync {
    fn rank(&self) -> usize;
    fn count(&self) -> usize;
    /// Of all the ranks' tensors.
    fn sum(&self, own: &Tensor) -> Result<Tensor>;
    /// Rank 0's tensor, which is like this one.
    fn broadcast(&self, own: &Tensor) -> Result<Tensor>;
}

/// A run on one device.
pub struct Alone;

impl Peers for Alone {
    fn rank(&self) -> usize {
        0
    }

    fn count(&self) -> usize {
        1
    }

    fn sum(&self, own: &Tensor) -> Result<Tensor> {
        Ok(own.clone())
    }

    fn broadcast(&self, own: &Tensor) -> Result<Tensor> {
        Ok(own.clone())
    }
}

impl dyn Peers {
    /// This rank's examples, which may be none. They are dealt by length, to even out the work.
    pub(crate) fn share<'a>(&self, examples: &[&'a Example]) -> Vec<&'a Example> {
        let mut sorted = examples.to_vec();
        sorted.sort_by_key(|example| std::cmp::Reverse(example.tokens.len()));
        let dealt = sorted.into_iter().skip(self.rank());
        dealt.step_by(self.count()).collect()
    }

    /// For the other ranks, the bytes that `of_first` gives on rank 0. For rank 0 itself, `None`.
    pub(crate) fn hear_first(
        &self,
        device: &Device,
        of_first: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Option<Vec<u8>>> {
        if self.count() == 1 {
            return Ok(None);
        }
        let own = (self.rank() == 0).then(of_first).transpose()?;
        let length = Tensor::new(own.as_ref().map_or(0, Vec::len) as i64, device)?;
        let length = usize::try_from(self.broadcast(&length)?.to_scalar::<i64>()?)?;
        Ok(match own {
            Some(bytes) => {
                self.broadcast(&Tensor::new(bytes, device)?)?;
                None
            }
            None => {
                let like = Tensor::zeros(length, DType::U8, device)?;
                Some(self.broadcast(&like)?.to_vec1()?)
            }
        })
    }
}
