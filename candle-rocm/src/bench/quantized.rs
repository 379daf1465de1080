//! Products by random quantized weights.

use super::cases::Case;
use super::timing::Step;
use candle_core::quantized::ggml_file::qtensor_from_ggml;
use candle_core::quantized::QMatMul;
use candle_core::{Module, Result, Tensor};
use synthetic_gguf::random_blocks;

pub fn product(case: &Case, x: Tensor) -> Result<Step> {
    let (depth, columns) = (case.shape[1], case.shape[2]);
    let blocks = random_blocks(case.weights, columns * depth)?;
    let load = || qtensor_from_ggml(case.weights, &blocks, vec![columns, depth], x.device());
    let layers = (0..case.weight_copies()).map(|_| QMatMul::from_qtensor(load()?));
    let layers = layers.collect::<Result<Vec<_>>>()?;
    let mut turn = 0;
    Ok(Box::new(move || {
        turn = (turn + 1) % layers.len();
        layers[turn].forward(&x)
    }))
}
