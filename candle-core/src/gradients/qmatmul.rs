//! A product with quantized weights, which have no gradient themselves.

use crate::autograd::with_gradient;
use crate::quantized::QTensor;
use crate::{DType, Result, Tensor};
use std::sync::Arc;

#[inline]
pub(crate) fn qmatmul(x: &Tensor, weights: &Arc<QTensor>) -> Result<Tensor> {
    let product = x.apply_op1_no_bwd(weights.as_ref())?;
    Ok(with_gradient("qmatmul", product, [x], |_| {
        let (weights, mut dims, dtype) = (weights.clone(), x.dims().to_vec(), x.dtype());
        dims.pop();
        move |grad: &Tensor, _| {
            let (n, k) = weights.shape().dims2()?;
            let rows = grad.reshape((dims.iter().product::<usize>(), n))?;
            // The floats last only as long as this one product.
            let found = rows.matmul(&dequantized(&weights, grad.dtype())?)?;
            Ok([Some(
                found.reshape([&dims[..], &[k]].concat())?.to_dtype(dtype)?,
            )])
        }
    }))
}

fn dequantized(weights: &QTensor, dtype: DType) -> Result<Tensor> {
    #[cfg(feature = "rocm")]
    if weights.device().is_rocm() {
        let storage = (weights.on_rocm("qmatmul")?).dequantize(weights.shape().elem_count(), dtype);
        return Ok((crate::Storage::Rocm(storage?), weights.shape().clone()).into());
    }
    weights.dequantize(&weights.device())?.to_dtype(dtype)
}
