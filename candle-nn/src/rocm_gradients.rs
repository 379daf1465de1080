//! Training on ROCm: the fused ops' gradients, and the ops that have kernels only for training.

use candle::autograd::with_gradient;
use candle::rocm_backend::gradients as kernels;
use candle::{DType, Result, Tensor, Var};

pub(crate) use kernels::{suits, Normalize};

/// A batch norm's kernels read each image's pixels of a channel as one run.
const MIN_BATCH_NORM_PIXELS: usize = 8;

pub(crate) fn softmax(result: &Tensor, grad: &Tensor) -> Result<Tensor> {
    kernels::normalize(Normalize::Softmax, 0., &[result, grad])
}

pub(crate) fn sum_of_rows(x: &Tensor) -> Result<Tensor> {
    x.sum(Vec::from_iter(0..x.rank() - 1))
}

/// By the input and by the scale.
pub(crate) fn norm(
    op: Normalize,
    epsilon: f32,
    [x, scale, grad]: [&Tensor; 3],
    [of_x, of_scale]: [bool; 2],
) -> Result<[Option<Tensor>; 2]> {
    let of_scale = of_scale.then(|| sum_of_rows(&kernels::normalized(op, epsilon, x)?.mul(grad)?));
    // It comes last, to fuse with the sum that a skip connection makes of it.
    let of_x = of_x.then(|| kernels::normalize(op, epsilon, &[x, grad, scale]));
    Ok([of_x.transpose()?, of_scale.transpose()?])
}

/// `None` leaves the work, or the error, to ordinary ops.
pub(crate) fn cross_entropy(logits: &Tensor, targets: &Tensor) -> Result<Option<Tensor>> {
    let rows = logits.dim(0)?;
    let fits = targets.dims() == [rows]
        && targets.dtype().is_int()
        && targets.device().location() == logits.device().location();
    if !suits(logits) || !fits {
        return Ok(None);
    }
    let loss = (kernels::cross_entropy(logits, targets)?.mean_all()?).to_dtype(logits.dtype())?;
    Ok(Some(with_gradient("cross-entropy", loss, [logits], |_| {
        let (logits, targets) = (logits.detach(), targets.detach());
        move |grad: &Tensor, _| {
            let scale = (grad.to_dtype(DType::F32)? / rows as f64)?;
            Ok([Some(kernels::cross_entropy_backward(
                &logits, &targets, &scale,
            )?)])
        }
    })))
}

/// A batch norm by the batch's own moments.
pub(crate) struct BatchNorm {
    result: Tensor,
    /// In f32.
    mean: Tensor,
    variance: Tensor,
}

impl BatchNorm {
    /// `None` as above.
    pub fn new(
        x: &Tensor,
        affine: Option<&(Tensor, Tensor)>,
        epsilon: f64,
    ) -> Result<Option<Self>> {
        let pixels: usize = x.dims()[2..].iter().product();
        if !suits(x) || pixels < MIN_BATCH_NORM_PIXELS {
            return Ok(None);
        }
        let wide = |x: &Tensor| x.detach().to_dtype(DType::F32);
        let planes = x.detach().reshape((x.dim(0)?, x.dim(1)?, pixels))?;
        let moments = kernels::channel_moments(&planes)?;
        let (mean, variance) = (moments.get(0)?, moments.get(1)?);
        let factor = (&variance + epsilon)?.sqrt()?.recip()?;
        let (scale, shift) = match affine {
            Some((weight, bias)) => (wide(weight)?.mul(&factor)?, Some(wide(bias)?)),
            None => (factor.clone(), None),
        };
        let centred = wide(&planes)?.broadcast_sub(&mean.unsqueeze(1)?);
        let mut result = centred?.broadcast_mul(&scale.unsqueeze(1)?)?;
        if let Some(shift) = shift {
            result = result.broadcast_add(&shift.unsqueeze(1)?)?;
        }
        let result = result.to_dtype(x.dtype())?.reshape(x.shape())?;

        // With no weights, the means stand in as inputs that want no gradient.
        let (weight, bias) = affine.map_or((&mean, &mean), |(weight, bias)| (weight, bias));
        let result = with_gradient("batch-norm", result, [x, weight, bias], |_| {
            let (mean, dtypes) = (mean.clone(), [weight, bias].map(Tensor::dtype));
            move |grad: &Tensor, wanted: [bool; 3]| {
                let (shape, grad) = (grad.shape(), grad.reshape(planes.shape())?);
                let sums = kernels::channel_sums([&planes, &grad, &mean])?;
                let of_x = wanted[0].then(|| {
                    kernels::batch_norm([&planes, &grad, &mean, &sums, &factor, &scale])?
                        .reshape(shape)
                });
                let of_weight = Some(sums.get(1)?.mul(&factor)?.to_dtype(dtypes[0])?);
                let of_bias = Some(sums.get(0)?.to_dtype(dtypes[1])?);
                Ok([of_x.transpose()?, of_weight, of_bias])
            }
        });
        Ok(Some(Self {
            result,
            mean,
            variance,
        }))
    }

    /// Moves the running mean and variance toward the batch's, and gives the result.
    pub fn finish(self, running: [&Var; 2], momentum: f64) -> Result<Tensor> {
        let count = (self.result.elem_count() / self.mean.elem_count()) as f64;
        let shares = [momentum, momentum * count / (count - 1.)];
        for ((running, own), share) in running.iter().zip([self.mean, self.variance]).zip(shares) {
            let old = running.as_detached_tensor().to_dtype(DType::F32)?;
            let new = ((old * (1. - momentum))? + (own * share)?)?;
            running.set(&new.to_dtype(running.dtype())?)?;
        }
        Ok(self.result)
    }
}
