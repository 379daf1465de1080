//! `moe_gemm_gguf` on the CPU.

use candle::quantized::QTensor;
use candle::{bail, DType, Result, Tensor};

/// The slot `slots[i]` meets the expert `experts[i]`. With `factors`, each slot has an input row of
/// its own. Without, `chosen` slots share one.
pub(crate) fn moe_gemm_gguf(
    input: &Tensor,
    weights: &QTensor,
    factors: &Option<Tensor>,
    slots: &Tensor,
    experts: &Tensor,
    chosen: usize,
) -> Result<Tensor> {
    let sharing = if factors.is_some() { 1 } else { chosen };
    if sharing == 0 {
        bail!("moe_gemm_gguf: topk must be positive")
    }
    let (slots, count) = (
        slots.flatten_all()?,
        input.dims2()?.0.saturating_mul(sharing),
    );
    let rows = slots.to_vec1::<u32>()?.into_iter();
    let rows = rows.map(|slot| (slot as usize / sharing) as u32);
    let rows = Tensor::from_iter(rows, input.device())?;
    let inputs = (input.to_dtype(DType::F32)?.contiguous()?).index_select(&rows, 0)?;
    let experts = experts.flatten_all()?.unsqueeze(1)?;
    let sorted = weights.indexed_moe_forward(&inputs.unsqueeze(1)?, &experts)?;
    let zeros = Tensor::zeros((count, sorted.dim(2)?), DType::F32, input.device())?;
    let product = zeros.index_add(&slots.contiguous()?, &sorted.squeeze(1)?, 0)?;
    match factors {
        Some(factors) => product.broadcast_mul(&factors.reshape((count, 1))?),
        None => Ok(product),
    }
}
