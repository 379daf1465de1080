//! Runs functions of several steps in f32 where their operands are narrower, and rounds once.

use candle::{DType, Result, Tensor};

pub(crate) fn working_dtype(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 => DType::F32,
        other => other,
    }
}

pub(crate) fn widen(x: &Tensor) -> Result<Tensor> {
    x.to_dtype(working_dtype(x.dtype()))
}

pub(crate) fn widened(x: &Tensor, steps: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    steps(&widen(x)?)?.to_dtype(x.dtype())
}

/// Whether a norm's kernel takes `x` and its parameters as they are. The CPU's have no f64.
pub(crate) fn suits_norm_kernel(x: &Tensor, parameters: &[&Tensor]) -> bool {
    let is_uniform = parameters.iter().all(|p| p.dtype() == x.dtype());
    // The kernels say why they refuse integers.
    let has_integers = parameters.iter().chain([&x]).any(|t| t.dtype().is_int());
    has_integers || (is_uniform && (x.dtype() != DType::F64 || !x.device().is_cpu()))
}

/// `normed * weight + bias` as `dtype`, where `normed` is in its working type.
pub(crate) fn scale_and_shift(
    normed: &Tensor,
    dtype: DType,
    weight: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    // Parameters of the input's own type apply after the rounding, as in Transformers' norms.
    let working = match weight.dtype() == dtype {
        true => dtype,
        false => normed.dtype(),
    };
    let scaled = (normed.to_dtype(working)?).broadcast_mul(&weight.to_dtype(working)?)?;
    match bias {
        None => scaled.to_dtype(dtype),
        Some(bias) => (scaled.broadcast_add(&bias.to_dtype(working)?)?).to_dtype(dtype),
    }
}

/// `ln(1 + x)`, with a term that restores what the sum rounded away.
pub(crate) fn ln_1p(x: &Tensor) -> Result<Tensor> {
    let sum = (x + 1.)?;
    sum.log()? + x.sub(&(&sum - 1.)?)?.div(&sum)?.detach()
}
