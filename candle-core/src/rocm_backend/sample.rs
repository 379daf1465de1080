//! Sampling, for candle-transformers' `LogitsProcessor`. Not a stable API.

use super::held::Held;
use crate::{CpuStorage, DType, Result, Tensor};
use rocm_backend::{Kind, Sampling};

/// A token from the softmax of f32 `logits`. The likeliest are kept while they are fewer than
/// `top_k`, and their probabilities add up to less than `top_p`. `draw` is uniformly random.
pub fn sample(logits: &Tensor, top_k: usize, top_p: f64, draw: u32) -> Result<u32> {
    let name = "sample";
    logits.dims1()?;
    let kind = Kind::Sample(Sampling {
        top_k,
        top_p: top_p.into(),
        draw: u64::from(draw).into(),
    });
    let held = Held::new(logits, name)?;
    let token =
        (held.storage.device).produce(name, &kind, &[held.operand(name)?], DType::U32, &[])?;
    match token.download()? {
        CpuStorage::U32(token) if token[0] != u32::MAX => Ok(token[0]),
        _ => crate::bail!(
            "{name}: the logits over the temperature hold NaN or +inf, or are all -inf"
        ),
    }
}
