//! The operator `LayerNormalization`.

use candle::{Result, Tensor};

pub fn layer_norm(
    x: &Tensor,
    scale: &Tensor,
    bias: Option<&Tensor>,
    axis: usize,
    epsilon: f32,
) -> Result<Tensor> {
    let row = |weights: &Tensor| {
        weights
            .broadcast_as(&x.dims()[axis..])?
            .flatten_all()?
            .contiguous()
    };
    let scale = row(scale)?;
    let bias = bias.map_or_else(|| scale.zeros_like(), row)?;
    let rows = x.flatten_from(axis)?.contiguous()?;
    candle_nn::ops::layer_norm(&rows, &scale, &bias, epsilon)?.reshape(x.shape())
}
