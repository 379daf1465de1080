//! The slopes of functions that take more than a few steps.

use crate::composite::widened;
#[cfg(feature = "rocm")]
use crate::rocm_backend::gradients as rocm;
use crate::{Result, Tensor};
use std::f64::consts::PI;

/// Zeros that take no memory.
pub(crate) fn zeros_for(x: &Tensor) -> Result<Tensor> {
    Tensor::zeros((), x.dtype(), x.device())?.broadcast_as(x.shape())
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

/// Beyond this the slope of either GELU is zero or one, and powers of the input may overflow.
const GELU_FLAT: f64 = 40.;

pub(crate) fn gelu_slope(x: &Tensor) -> Result<Tensor> {
    #[cfg(feature = "rocm")]
    if rocm::suits(x) {
        return rocm::slope(rocm_backend::Unary::GeluSlope, x);
    }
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
    #[cfg(feature = "rocm")]
    if rocm::suits(x) {
        return rocm::slope(rocm_backend::Unary::GeluErfSlope, x);
    }
    widened(x, |x| {
        let x = x.clamp(-GELU_FLAT, GELU_FLAT)?;
        let density = ((x.sqr()? * -0.5)?.exp()? / (2. * PI).sqrt())?;
        (&x / 2f64.sqrt())?.erf()?.affine(0.5, 0.5)? + x.mul(&density)?
    })
}

pub(crate) fn silu_slope(x: &Tensor) -> Result<Tensor> {
    #[cfg(feature = "rocm")]
    if rocm::suits(x) {
        return rocm::slope(rocm_backend::Unary::SiluSlope, x);
    }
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
