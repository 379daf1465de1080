//! Sampling from logits on an AMD GPU, which reads back only the token.

use crate::generation::Sampling;
use candle::{DType, Result, Tensor};
use rand::RngCore;

/// `None` for logits on another device, and for the ways of sampling that are tensor ops already.
pub(crate) fn sample(
    sampling: &Sampling,
    rng: &mut impl RngCore,
    logits: &Tensor,
) -> Option<Result<u32>> {
    let (temperature, top_k, top_p) = match *sampling {
        _ if !logits.device().is_rocm() => return None,
        Sampling::ArgMax | Sampling::GumbelSoftmax { .. } => return None,
        Sampling::All { temperature } => (temperature, usize::MAX, 1.),
        Sampling::TopK { k, temperature } => (temperature, k, 1.),
        Sampling::TopP { p, temperature } => (temperature, usize::MAX, p),
        Sampling::TopKThenTopP { k, p, temperature } => (temperature, k, p),
    };
    let scaled = logits
        .to_dtype(DType::F32)
        .and_then(|logits| logits / temperature);
    Some(scaled.and_then(|scaled| {
        candle::rocm_backend::sample::sample(&scaled, top_k, top_p, rng.next_u32())
    }))
}

pub(crate) fn apply_repeat_penalty(
    logits: &Tensor,
    penalty: f32,
    context: &[u32],
) -> Result<Tensor> {
    let (logits, device) = (logits.to_dtype(DType::F32)?.detach(), logits.device());
    let vocabulary = logits.dims1()?;
    let mut ids = Vec::from_iter(
        context
            .iter()
            .copied()
            .filter(|&id| (id as usize) < vocabulary),
    );
    ids.sort_unstable();
    ids.dedup();
    if ids.is_empty() {
        return logits.force_contiguous();
    }
    let ids = Tensor::new(ids, device)?;
    let (seen, penalty) = (logits.index_select(&ids, 0)?, Tensor::new(penalty, device)?);
    let (lowered, more_negative) = (seen.broadcast_div(&penalty)?, seen.broadcast_mul(&penalty)?);
    logits.scatter(
        &ids,
        &seen.ge(0f32)?.where_cond(&lowered, &more_negative)?,
        0,
    )
}
