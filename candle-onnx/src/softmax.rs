//! The axes of `Softmax` and `LogSoftmax`.

use candle::{Result, Tensor};

/// Before version 13, a softmax takes all the axes from its own on, and that is 1 by default.
pub fn softmax(
    x: &Tensor,
    axis: Option<i64>,
    opset: i64,
    of_rows: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let axis = x.normalize_axis(axis.unwrap_or(if opset < 13 { 1 } else { -1 }))?;
    if opset < 13 {
        return of_rows(&x.flatten_from(axis)?.contiguous()?)?.reshape(x.shape());
    }
    let last = x.rank() - 1;
    of_rows(&x.transpose(axis, last)?.contiguous()?)?.transpose(axis, last)
}
