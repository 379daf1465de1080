//! What the hooks for ROCm call.

pub(crate) use candle::rocm_backend::fused::*;
use candle::{Result, Tensor};

/// On ROCm, a copy of `x` if its last dimension is strided.
pub(crate) fn with_dense_rows(x: &Tensor) -> Result<Tensor> {
    match x.device().is_rocm() && x.stride().last() != Some(&1) {
        true => x.contiguous(),
        false => Ok(x.clone()),
    }
}
