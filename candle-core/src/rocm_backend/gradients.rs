//! The kernels of backward passes, and of the losses and norms that only training has. For
//! candle-nn. Not a stable API.

use super::held::produce;
use crate::autograd::keeps_graph;
use crate::{DType, Result, Tensor};
use rocm_backend::{Kind, Training, Unary};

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

/// Of (image, channel, pixel), the channels' means and then their variances, in f32.
pub fn channel_moments(x: &Tensor) -> Result<Tensor> {
    let kind = Kind::Training(Training::ChannelMoments);
    produce("batch-norm", &kind, &[x], DType::F32, &[2, x.dim(1)?])
}

/// Takes `x`, `grad` and the means. It gives the channels' sums of `grad`, and then of
/// `grad * (x - mean)`.
pub fn channel_sums(inputs @ [x, ..]: [&Tensor; 3]) -> Result<Tensor> {
    let kind = Kind::Training(Training::ChannelSums);
    produce(
        "batch-norm-backward",
        &kind,
        &inputs,
        DType::F32,
        &[2, x.dim(1)?],
    )
}

/// After the same inputs come those sums, the reciprocal deviations, and those times the weights.
pub fn batch_norm(inputs @ [x, ..]: [&Tensor; 6]) -> Result<Tensor> {
    let kind = Kind::Training(Training::BatchNormBackward);
    produce("batch-norm-backward", &kind, &inputs, x.dtype(), x.dims())
}

pub(crate) fn slope(op: Unary, x: &Tensor) -> Result<Tensor> {
    let kind = Kind::Unary(op, Default::default());
    produce("slope", &kind, &[x], x.dtype(), x.dims())
}

pub(crate) fn max_pool2d(
    inputs @ [x, ..]: [&Tensor; 2],
    window: (usize, usize),
    stride: (usize, usize),
) -> Result<Tensor> {
    let (window, stride) = (window.into(), stride.into());
    let kind = Kind::Training(Training::MaxPoolBackward { window, stride });
    produce("max-pool2d-backward", &kind, &inputs, x.dtype(), x.dims())
}
