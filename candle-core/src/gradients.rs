//! The gradients that take more than a few steps.

use crate::composite::widened;
use crate::{Result, Tensor};
use std::f64::consts::PI;

/// Gives each element of `pooled` to its whole window. Rows and columns that no window covers
/// get zero.
fn spread(pooled: &Tensor, (rows, columns): (usize, usize), like: &Tensor) -> Result<Tensor> {
    let (n, c, h, w) = pooled.dims4()?;
    let windows = pooled.reshape((n * c, h, 1, w, 1))?;
    let windows = windows.broadcast_as((n * c, h, rows, w, columns))?;
    padded_like(&windows.reshape((n, c, h * rows, w * columns))?, like)
}

fn padded_like(x: &Tensor, like: &Tensor) -> Result<Tensor> {
    let x = x.pad_with_zeros(2, 0, like.dim(2)? - x.dim(2)?)?;
    x.pad_with_zeros(3, 0, like.dim(3)? - x.dim(3)?)
}

pub(crate) fn avg_pool2d(x: &Tensor, grad: &Tensor, window: (usize, usize)) -> Result<Tensor> {
    spread(&(grad / (window.0 * window.1) as f64)?, window, x)
}

/// All of a window's gradient goes to the first of its largest elements.
pub(crate) fn max_pool2d(x: &Tensor, grad: &Tensor, window: (usize, usize)) -> Result<Tensor> {
    let ((n, c, h, w), (rows, columns)) = (grad.dims4()?, window);
    if grad.elem_count() == 0 {
        return x.zeros_like();
    }
    let covered = x
        .detach()
        .narrow(2, 0, h * rows)?
        .narrow(3, 0, w * columns)?;
    let windows = covered.reshape((n * c, h, rows, w, columns))?;
    let windows = windows.transpose(2, 3)?.flatten_from(3)?;
    let winners = windows.argmax(3)?.reshape((n * c, h, 1, w, 1))?;
    let places = Tensor::arange(0, (rows * columns) as u32, x.device())?;
    let wins = winners.broadcast_eq(&places.reshape((rows, 1, columns))?)?;
    let wins = padded_like(&wins.reshape((n, c, h * rows, w * columns))?, x)?;
    wins.where_cond(&spread(grad, window, x)?, &x.zeros_like()?)
}

/// `extreme` and `grad` are broadcast to the shape of `x`. Ties share the gradient equally.
pub(crate) fn extreme(
    x: &Tensor,
    extreme: &Tensor,
    grad: &Tensor,
    reduced_shape: &[usize],
) -> Result<Tensor> {
    let is_reduced = |dim: &usize| reduced_shape[*dim] != x.dims()[*dim];
    let dims: Vec<usize> = (0..x.rank()).filter(is_reduced).collect();
    widened(grad, |grad| {
        let wins = extreme.eq(x)?.to_dtype(grad.dtype())?;
        grad.mul(&wins.broadcast_div(&wins.sum_keepdim(dims)?)?)
    })
}

/// The elements that `scatter` overwrote get none.
pub(crate) fn scatter_base(grad: &Tensor, ids: &Tensor, dim: usize) -> Result<Tensor> {
    let zeros = Tensor::zeros(ids.shape(), grad.dtype(), grad.device())?;
    grad.scatter(ids, &zeros, dim)
}

/// The output padding with which a transposed convolution covers the whole of an input axis.
pub(crate) fn uncovered(
    (input, kernel): (usize, usize),
    padding: usize,
    stride: usize,
    dilation: usize,
) -> usize {
    (input + 2 * padding - dilation * (kernel - 1) - 1) % stride
}

/// One output padding serves both axes, so a gradient may come out larger than its image.
pub(crate) fn cropped_like(grad: &Tensor, x: &Tensor) -> Result<Tensor> {
    grad.narrow(2, 0, x.dim(2)?)?.narrow(3, 0, x.dim(3)?)
}

/// Beyond this the slope of either GELU is zero or one, and powers of the input may overflow.
const GELU_FLAT: f64 = 40.;

pub(crate) fn gelu_slope(x: &Tensor) -> Result<Tensor> {
    const CUBIC: f64 = 0.044715;
    let scale = (2. / PI).sqrt();
    widened(x, |x| {
        let x = x.clamp(-GELU_FLAT, GELU_FLAT)?;
        let square = x.sqr()?;
        let tanh = x.mul(&square.affine(scale * CUBIC, scale)?)?.tanh()?;
        let inner_slope = square.affine(3. * scale * CUBIC, scale)?;
        let outer_slope = x.mul(&tanh.sqr()?.affine(-0.5, 0.5)?)?;
        tanh.affine(0.5, 0.5)? + outer_slope.mul(&inner_slope)?
    })
}

pub(crate) fn gelu_erf_slope(x: &Tensor) -> Result<Tensor> {
    widened(x, |x| {
        let x = x.clamp(-GELU_FLAT, GELU_FLAT)?;
        let density = ((x.sqr()? * -0.5)?.exp()? / (2. * PI).sqrt())?;
        (&x / 2f64.sqrt())?.erf()?.affine(0.5, 0.5)? + x.mul(&density)?
    })
}

pub(crate) fn silu_slope(x: &Tensor) -> Result<Tensor> {
    widened(x, |x| {
        let sigmoid = (x.neg()?.exp()? + 1.)?.recip()?;
        sigmoid.mul(&(x.mul(&sigmoid.affine(-1., 1.)?)? + 1.)?)
    })
}

pub(crate) fn powf(x: &Tensor, grad: &Tensor, exponent: f64) -> Result<Tensor> {
    if exponent == 0. {
        return grad.zeros_like();
    }
    widened(x, |x| {
        x.powf(exponent - 1.)?.mul(&grad.to_dtype(x.dtype())?)? * exponent
    })
}
