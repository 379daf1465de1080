//! Resizing as PyTorch's `interpolate` does it with `mode="bicubic"`.

use candle::{DType, Device, Result, Tensor};

/// The slope of Keys' kernel at one sample's distance.
const SLOPE: f64 = -0.75;

/// Of the last two dimensions.
pub(crate) fn resize(planes: &Tensor, height: usize, width: usize) -> Result<Tensor> {
    let (_, _, rows, columns) = planes.dims4()?;
    let (down, across) = (
        weights(rows, height, planes.device())?,
        weights(columns, width, planes.device())?,
    );
    let wide = planes
        .to_dtype(DType::F32)?
        .contiguous()?
        .broadcast_matmul(&across.t()?)?;
    down.broadcast_matmul(&wide)?.to_dtype(planes.dtype())
}

/// A row for each new sample. Samples past an edge repeat the last.
fn weights(old: usize, new: usize, device: &Device) -> Result<Tensor> {
    let mut matrix = vec![0f32; new * old];
    for (index, row) in matrix.chunks_mut(old.max(1)).enumerate() {
        let centre = (index as f64 + 0.5) * old as f64 / new as f64 - 0.5;
        for sample in [-1., 0., 1., 2.].map(|step| centre.floor() + step) {
            let weight = match (sample - centre).abs() {
                x @ ..=1. => ((SLOPE + 2.) * x - (SLOPE + 3.)) * x * x + 1.,
                x => SLOPE * (x - 1.) * (x - 2.) * (x - 2.),
            };
            row[(sample as usize).min(old - 1)] += weight as f32;
        }
    }
    Tensor::from_vec(matrix, (new, old), device)
}
