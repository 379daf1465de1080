//! The gradients of the fused ops. ROCm has kernels for them. Other devices run each op again as
//! the ordinary ops that it stands for, and take the gradients of those.

use crate::ops::{layer_norm_slow, rms_norm_slow};
use crate::precision::{widen, widened};
#[cfg(feature = "rocm")]
use crate::rocm_gradients as rocm;
use candle::autograd::{by_recomputing, with_gradient};
use candle::{Result, Tensor, D};

#[inline]
pub(crate) fn softmax(x: &Tensor, result: Tensor) -> Tensor {
    with_gradient("softmax", result, [x], |result| {
        let result = result.clone();
        move |grad: &Tensor, _| {
            #[cfg(feature = "rocm")]
            if rocm::suits(&result) && result.rank() > 0 {
                return Ok([Some(rocm::softmax(&result, grad)?)]);
            }
            if result.rank() == 0 || result.elem_count() == 0 {
                return Ok([Some(result.zeros_like()?)]);
            }
            let found = widened(&result, |result| {
                let grad = widen(grad)?;
                let mean = grad.mul(result)?.sum_keepdim(D::Minus1)?;
                grad.broadcast_sub(&mean)?.mul(result)
            });
            Ok([Some(found?)])
        }
    })
}

#[inline]
pub(crate) fn rms_norm(inputs: [&Tensor; 2], epsilon: f32, result: Tensor) -> Tensor {
    with_gradient("rms-norm", result, inputs, |_| {
        let [x, scale] = inputs.map(Tensor::detach);
        move |grad: &Tensor, wanted| {
            #[cfg(feature = "rocm")]
            if rocm::suits(&x) {
                return rocm::norm(
                    rocm::Normalize::RmsNorm,
                    epsilon,
                    [&x, &scale, grad],
                    wanted,
                );
            }
            by_recomputing([&x, &scale], (grad, wanted), |[x, scale]| {
                widened(x, |x| rms_norm_slow(x, &widen(scale)?, epsilon))
            })
        }
    })
}

#[inline]
pub(crate) fn layer_norm(inputs: [&Tensor; 3], epsilon: f32, result: Tensor) -> Tensor {
    with_gradient("layer-norm", result, inputs, |_| {
        let [x, scale, bias] = inputs.map(Tensor::detach);
        move |grad: &Tensor, wanted| {
            #[cfg(feature = "rocm")]
            if rocm::suits(&x) {
                let [of_x, of_scale, of_bias] = wanted;
                let (op, saved) = (rocm::Normalize::LayerNorm, [&x, &scale, grad]);
                let [of_x, of_scale] = rocm::norm(op, epsilon, saved, [of_x, of_scale])?;
                let of_bias = of_bias.then(|| rocm::sum_of_rows(grad)).transpose()?;
                return Ok([of_x, of_scale, of_bias]);
            }
            by_recomputing([&x, &scale, &bias], (grad, wanted), |[x, scale, bias]| {
                widened(x, |x| {
                    layer_norm_slow(x, &widen(scale)?, &widen(bias)?, epsilon)
                })
            })
        }
    })
}

/// One of the three RoPEs.
#[derive(Clone, Copy)]
pub(crate) struct Rope {
    pub apply: fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>,
    pub is_interleaved: bool,
    /// The dimension that counts positions. The other of 1 and 2 counts heads.
    pub time: usize,
}

impl Rope {
    /// Takes the heads, the cosines and the sines.
    #[inline]
    pub fn with_gradient(self, inputs @ [x, cos, sin]: [&Tensor; 3], result: Tensor) -> Tensor {
        with_gradient("rope", result, inputs, |_| {
            let x = (cos.track_op() || sin.track_op()).then(|| x.detach());
            let (cos, sin) = (cos.detach(), sin.detach());
            move |grad: &Tensor, [of_x, of_cos, of_sin]: [bool; 3]| {
                // A rotation is undone by the opposite angle.
                let of_x = of_x.then(|| {
                    let used = |table: &Tensor| table.narrow(D::Minus2, 0, grad.dim(self.time)?);
                    (self.apply)(
                        &grad.contiguous()?,
                        &used(&cos)?.contiguous()?,
                        &used(&sin)?.neg()?,
                    )
                });
                let [of_cos, of_sin] = match x.as_ref().filter(|_| of_cos || of_sin) {
                    Some(x) => by_recomputing([&cos, &sin], (grad, [of_cos, of_sin]), |tables| {
                        widened(x, |x| self.decomposed(x, tables))
                    })?,
                    None => [None, None],
                };
                Ok([of_x.transpose()?, of_cos, of_sin])
            }
        })
    }

    fn decomposed(self, x: &Tensor, tables: &[Tensor; 2]) -> Result<Tensor> {
        let (batch, outer, inner, size) = x.dims4()?;
        let (side, dims) = match self.is_interleaved {
            true => (4, [batch, outer, inner, size / 2, 2]),
            false => (3, [batch, outer, inner, 2, size / 2]),
        };
        let [cos, sin] = tables.each_ref().map(|table| {
            let used = widen(table)?.narrow(D::Minus2, 0, x.dim(self.time)?)?;
            let used = used.broadcast_as((batch, x.dim(self.time)?, size / 2))?;
            used.unsqueeze(3 - self.time)
        });
        let (cos, sin, pairs) = (cos?, sin?, x.reshape(&dims)?);
        let (a, b) = (pairs.get_on_dim(side, 0)?, pairs.get_on_dim(side, 1)?);
        let first = (a.broadcast_mul(&cos)? - b.broadcast_mul(&sin)?)?;
        let second = (a.broadcast_mul(&sin)? + b.broadcast_mul(&cos)?)?;
        Tensor::stack(&[first, second], side)?.reshape(x.shape())
    }
}
