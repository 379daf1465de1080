//! Small cases whose answers can be worked out on paper.

use candle::{test_device, DType, Device, Result, Tensor, Var};
use candle_nn::{loss, ops, LayerNorm, Linear, Module, RmsNorm};

fn values(x: &Tensor) -> Result<Vec<f32>> {
    x.to_dtype(DType::F32)?.flatten_all()?.to_vec1()
}

fn transposed_batch(device: &Device) -> Result<()> {
    let x = Tensor::arange(0f32, 8., device)?.reshape((2, 2, 2))?.t()?;
    let identity = Linear::new(Tensor::eye(2, DType::F32, device)?, None);
    assert_eq!(
        values(&identity.forward(&x)?)?,
        [0., 2., 1., 3., 4., 6., 5., 7.]
    );
    Ok(())
}

fn large_logits(device: &Device) -> Result<()> {
    let x = Var::new(&[100f32], device)?;
    let gradients = ops::mish(&x)?.backward()?;
    assert_eq!(values(gradients.get(&x).expect("a gradient"))?, [1.]);
    let (logit, label) = (
        Tensor::new(&[17f32], device)?,
        Tensor::new(&[0f32], device)?,
    );
    assert_eq!(
        values(&loss::binary_cross_entropy_with_logit(&logit, &label)?)?,
        [17.]
    );
    Ok(())
}

fn half_input_with_f32_weights(device: &Device) -> Result<()> {
    let x = Tensor::new(&[[3f32, -3., 3., -3.]], device)?.to_dtype(DType::F16)?;
    let ones = Tensor::ones(4, DType::F32, device)?;
    for normed in [
        RmsNorm::new(ones.clone(), 1e-5).forward(&x)?,
        LayerNorm::new(ones.clone(), ones.zeros_like()?, 1e-5).forward(&x)?,
        LayerNorm::new_no_bias(ones.clone(), 1e-5).forward(&x)?,
    ] {
        assert_eq!(normed.dtype(), DType::F16);
        assert_eq!(values(&normed)?, [1., -1., 1., -1.]);
    }
    Ok(())
}

test_device!(
    transposed_batch,
    transposed_batch_cpu,
    transposed_batch_cuda,
    transposed_batch_metal
);
test_device!(
    large_logits,
    large_logits_cpu,
    large_logits_cuda,
    large_logits_metal
);
test_device!(
    half_input_with_f32_weights,
    half_input_with_f32_weights_cpu,
    half_input_with_f32_weights_cuda,
    half_input_with_f32_weights_metal
);
