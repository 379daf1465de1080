//! The kernels of backward passes, and of the losses and norms that only training has. For
//! candle-nn. Not a stable API.

use super::held::produce;
use crate::autograd::keeps_graph;
use crate::{DType, Result, Tensor};
use rocm_backend::{Kind, Training};

pub use rocm_backend::Normalize;

/// Whether the functions here take the tensor. Their results have no graph.
pub fn suits(x: &Tensor) -> bool {
    x.device().is_rocm()
        && matches!(x.dtype(), DType::F32 | DType::F16 | DType::BF16)
        && x.elem_count() > 0
        && !keeps_graph()
}

/// Takes a norm's input, the gradient and the scale, or a softmax's result and the gradient.
pub fn normalize(op: Normalize, epsilon: f32, inputs: &[&Tensor]) -> Result<Tensor> {
    let name = match op {
        Normalize::Softmax => "softmax-backward",
        Normalize::RmsNorm => "rms-norm-backward",
        Normalize::LayerNorm => "layer-norm-backward",
    };
    let kind = Kind::NormalizeBackward(op, epsilon.into());
    produce(name, &kind, inputs, inputs[0].dtype(), inputs[0].dims())
}

/// A norm with no scale or bias.
pub fn normalized(op: Normalize, epsilon: f32, x: &Tensor) -> Result<Tensor> {
    produce(
        "norm",
        &Kind::Normalize(op, epsilon.into()),
        &[x],
        x.dtype(),
        x.dims(),
    )
}

/// Each row's loss, in f32.
pub fn cross_entropy(logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let (rows, classes) = logits.dims2()?;
    let targets = crate::operands::ids_for(targets, classes)?;
    let kind = Kind::Training(Training::CrossEntropy);
    produce(
        "cross-entropy",
        &kind,
        &[logits, &targets],
        DType::F32,
        &[rows],
    )
}

/// `scale` is the gradient of every row's loss, as one f32.
pub fn cross_entropy_backward(logits: &Tensor, targets: &Tensor, scale: &Tensor) -> Result<Tensor> {
    let targets = crate::operands::ids_for(targets, logits.dim(1)?)?;
    let (kind, inputs) = (
        Kind::Training(Training::CrossEntropyBackward),
        [logits, &targets, scale],
    );
    produce(
        "cross-entropy-backward",
        &kind,
        &inputs,
        logits.dtype(),
        logits.dims(),
    )
}

/// Of (image, channel, pixel), each channel's mean and variance in f32.
pub fn channel_moments(x: &Tensor) -> Result<[Tensor; 2]> {
    by_channel("batch-norm", Training::ChannelMoments, &[x])
}

/// Each channel's sum of `grad`, and of `grad * (x - mean)`.
pub fn channel_sums(x: &Tensor, grad: &Tensor, means: &Tensor) -> Result<[Tensor; 2]> {
    by_channel(
        "batch-norm-backward",
        Training::ChannelSums,
        &[x, grad, means],
    )
}

fn by_channel(name: &'static str, op: Training, inputs: &[&Tensor]) -> Result<[Tensor; 2]> {
    let both = produce(
        name,
        &Kind::Training(op),
        inputs,
        DType::F32,
        &[2, inputs[0].dim(1)?],
    )?;
    Ok([both.get(0)?, both.get(1)?])
}

pub(crate) fn max_pool2d(
    inputs @ [x, ..]: [&Tensor; 3],
    window: (usize, usize),
    stride: (usize, usize),
) -> Result<Tensor> {
    let (window, stride) = (window.into(), stride.into());
    let kind = Kind::Training(Training::MaxPoolBackward { window, stride });
    produce("max-pool2d-backward", &kind, &inputs, x.dtype(), x.dims())
}
