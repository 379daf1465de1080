//! Steps that state-space models and recurrent layers share.

use candle::{DType, Result, Tensor, D};

/// `ln(1 + exp(x))`, which in that form overflows from 11 in f16, and rounds to zero below -6.
pub(crate) fn softplus(x: &Tensor) -> Result<Tensor> {
    let wide = match x.dtype() {
        DType::F16 | DType::BF16 => x.to_dtype(DType::F32)?,
        _ => x.clone(),
    };
    let tail = (wide.abs()?.neg()?.exp()? + 1.)?.log()?;
    (wide.maximum(0.)? + tail)?.to_dtype(x.dtype())
}

/// A causal depthwise convolution of (batch, channel, time) by `weight`, which has a row of taps for
/// each channel. `earlier` ends with the inputs before these, and is `None` at the start of a text.
/// Gives the result, and as many of the latest inputs as there are taps.
pub(crate) fn causal_conv(
    x: &Tensor,
    weight: &Tensor,
    earlier: Option<&Tensor>,
) -> Result<(Tensor, Tensor)> {
    let ((_, channels, length), taps) = (x.dims3()?, weight.dim(D::Minus1)?);
    let weight = weight.reshape((channels, 1, taps))?;
    let reach = taps.saturating_sub(1);
    let all = match earlier {
        None => x.pad_with_zeros(2, reach, 0)?,
        Some(earlier) => {
            let first = earlier.dim(2)?.saturating_sub(reach);
            Tensor::cat(&[&earlier.narrow(2, first, reach)?, x], 2)?
        }
    };
    let result = match length {
        1 => all.broadcast_mul(&weight.squeeze(1)?)?.sum_keepdim(2)?,
        _ => all.conv1d(&weight, 0, 1, 1, channels)?,
    };
    let latest = all.narrow(2, length.saturating_sub(1), taps)?;
    Ok((result, latest.contiguous()?))
}
