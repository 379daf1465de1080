//! Checks of the ops that use dot-product instructions, matrix cores or rocBLAS.

use super::inputs::Inputs;
use super::spec::{Check, Outputs, FLOATS, UP_TO_F32};
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Module, Result, Tensor};
use candle_nn::{moe, ops};
use candle_transformers::utils::{build_additive_causal_mask, repeat_kv};

/// Activations are rounded to bytes or to halves.
pub const QUANTIZED_LOSS: f64 = 0.015;

#[rustfmt::skip]
pub const CHECKS: &[Check] = &[
    Check { name: "matmul of few rows", dtypes: FLOATS, loss: 0., run: few_rows },
    Check { name: "matmul", dtypes: FLOATS, loss: 0., run: many_rows },
    Check { name: "convolutions", dtypes: FLOATS, loss: 0., run: convolutions },
    Check { name: "attention", dtypes: UP_TO_F32, loss: 0., run: attention },
    Check { name: "fused attention", dtypes: UP_TO_F32, loss: 0., run: biased_attention },
    Check { name: "dequantize", dtypes: &[DType::F32], loss: 0., run: dequantize },
    Check { name: "quantized matmul", dtypes: &[DType::F32, DType::BF16], loss: QUANTIZED_LOSS, run: quantized },
    Check { name: "fused decode", dtypes: UP_TO_F32, loss: QUANTIZED_LOSS, run: decode },
    Check { name: "fused linear layers", dtypes: UP_TO_F32, loss: 0., run: linear_layers },
    Check { name: "mixture of experts", dtypes: UP_TO_F32, loss: QUANTIZED_LOSS, run: experts },
    Check { name: "fused experts", dtypes: UP_TO_F32, loss: 0., run: sorted_experts },
    Check { name: "fused and generated", dtypes: &[DType::F32, DType::F16], loss: QUANTIZED_LOSS, run: generated },
];

const FORMATS: [GgmlDType; 14] = {
    use GgmlDType::*;
    [
        Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K, Q8K, IQ4NL, IQ4XS, MXFP4,
    ]
};

pub fn products(inputs: &mut Inputs, shapes: &[[usize; 3]]) -> Outputs {
    let mut results = Vec::new();
    for &[rows, depth, columns] in shapes {
        let x = inputs.values(&[2, rows, depth])?;
        results.push(x.matmul(&inputs.values(&[2, depth, columns])?)?);
        results.push(x.matmul(&inputs.values(&[2, columns, depth])?.t()?)?);
    }
    Ok(results)
}

fn few_rows(inputs: &mut Inputs) -> Outputs {
    products(inputs, &[[1, 256, 40], [3, 65, 33], [8, 128, 24]])
}

fn many_rows(inputs: &mut Inputs) -> Outputs {
    products(inputs, &[[16, 256, 16], [33, 65, 130]])
}

fn linear_layers(inputs: &mut Inputs) -> Outputs {
    let with_bias = |[rows, depth, columns]: [usize; 3]| {
        let (x, bias) = (inputs.values(&[rows, depth])?, inputs.values(&[columns])?);
        candle_nn::Linear::new(inputs.values(&[columns, depth])?, Some(bias)).forward(&x)
    };
    [[6, 264, 40], [45, 72, 33], [3, 3600, 8], [7, 3600, 8]]
        .map(with_bias)
        .into_iter()
        .collect()
}

fn convolutions(inputs: &mut Inputs) -> Outputs {
    let (images, line) = (inputs.values(&[2, 32, 9, 8])?, inputs.values(&[1, 3, 33])?);
    let filters = inputs.values(&[32, 32, 3, 3])?;
    Ok(vec![
        images.conv2d(&filters, 1, 1, 1, 1)?,
        images.conv2d(&inputs.values(&[32, 1, 3, 3])?, 1, 2, 1, 32)?,
        images.conv_transpose2d(&filters, 1, 1, 2, 1)?,
        line.conv1d(&inputs.values(&[2, 3, 3])?, 1, 1, 1, 1)?,
    ])
}

fn attention(inputs: &mut Inputs) -> Outputs {
    let attend = |[batch, queries, keys, size]: [usize; 4]| {
        let q = inputs.values(&[batch, 4, queries, size])?;
        let (k, v) = (
            inputs.values(&[batch, 2, keys, size])?,
            inputs.values(&[batch, 2, keys, size])?,
        );
        let scale = (size as f32).sqrt().recip();
        if !q.device().is_cpu() {
            return ops::sdpa(&q, &k, &v, None, true, scale, 1.);
        }
        let mask =
            build_additive_causal_mask(queries, keys - queries, None, q.device(), q.dtype())?;
        let scores = (q.matmul(&repeat_kv(k, 2)?.t()?)? * f64::from(scale))?;
        ops::softmax_last_dim(&scores.broadcast_add(&mask)?)?.matmul(&repeat_kv(v, 2)?)
    };
    [
        [1, 20, 40, 32],
        [1, 33, 97, 64],
        [1, 1, 600, 128],
        [1, 2, 300, 64],
        [1, 17, 17, 256],
        [80, 1, 9, 64],
    ]
    .map(attend)
    .into_iter()
    .collect()
}

fn biased_attention(inputs: &mut Inputs) -> Outputs {
    let (x, bias) = (inputs.values(&[2, 20, 32])?, inputs.values(&[20, 20])?);
    let scores = (x.matmul(&x.t()?)? / 32.)?
        .broadcast_add(&bias)?
        .broadcast_add(&bias.t()?)?;
    Ok(vec![ops::softmax_last_dim(&scores)?.matmul(&x)?])
}

fn quantize(inputs: &mut Inputs, dims: &[usize], format: GgmlDType) -> Result<QTensor> {
    QTensor::quantize_onto(&inputs.weights(dims)?, format, &inputs.device)
}

/// The CPU's side multiplies by the dequantized weights, because its own product rounds more.
pub fn layer(inputs: &mut Inputs, dims: &[usize], format: GgmlDType) -> Result<QMatMul> {
    let weights = quantize(inputs, dims, format)?;
    match inputs.device.is_cpu() {
        true => weights.dequantize(&inputs.device).map(QMatMul::Tensor),
        false => QMatMul::from_qtensor(weights),
    }
}

fn dequantize(inputs: &mut Inputs) -> Outputs {
    let each = |format| quantize(inputs, &[3, 256], format)?.dequantize(&inputs.device);
    FORMATS.map(each).into_iter().collect()
}

fn quantized(inputs: &mut Inputs) -> Outputs {
    let mut results = Vec::new();
    for format in FORMATS {
        let layer = layer(inputs, &[20, 256], format)?;
        let most = if format == GgmlDType::Q4K { 7 } else { 5 };
        for &rows in &[1, 3, 7, 12, 20, 130, 200][..most] {
            results.push(layer.forward(&inputs.values(&[rows, 256])?)?);
        }
    }
    Ok(results)
}

fn decode(inputs: &mut Inputs) -> Outputs {
    let (x, gain, up) = (
        inputs.values(&[1, 256])?,
        inputs.values(&[256])?,
        inputs.values(&[40, 256])?,
    );
    let gate = layer(inputs, &[40, 256], GgmlDType::Q4_0)?;
    let normed = || ops::rms_norm(&x, &gain, 1e-5);
    let gated = gate.forward(&normed()?)?.silu()?;
    let squared = normed()?.matmul(&up.t()?)?.sqr()?;
    Ok(vec![gated, squared])
}

fn generated(inputs: &mut Inputs) -> Outputs {
    let (gain, layer) = (
        inputs.values(&[256])?,
        layer(inputs, &[40, 256], GgmlDType::Q4K)?,
    );
    let mut results = Vec::new();
    for rows in [1, 3] {
        let x = inputs.values(&[rows, 256])?;
        results.push(x.gt(0.)?.where_cond(&x.sqr()?, &x)?.sum(1)?);
        results.push(layer.forward(&ops::rms_norm(&x.tanh()?, &(&gain + 1.)?, 1e-5)?)?);
    }
    Ok(results)
}

/// The slots are sorted by expert, as models do it.
fn sorted_experts(inputs: &mut Inputs) -> Outputs {
    let (x, weights) = (inputs.values(&[3, 256])?, inputs.values(&[4, 24, 256])?);
    let ids = inputs.ids(&[3], 4)?;
    if inputs.device.is_cpu() {
        let chosen = weights.index_select(&ids, 0)?;
        return Ok(vec![x.unsqueeze(1)?.matmul(&chosen.t()?)?.squeeze(1)?]);
    }
    let (ids, slots) = ids.sort_last_dim(true)?;
    Ok(vec![moe::moe_gemm(
        &x, &weights, &None, &slots, &ids, 1, false,
    )?])
}

fn experts(inputs: &mut Inputs) -> Outputs {
    let mut results = Vec::new();
    for tokens in [4u32, 40] {
        let x = inputs.values(&[tokens as usize, 256])?;
        let (floats, blocks) = (
            inputs.values(&[4, 24, 256])?,
            quantize(inputs, &[4, 24, 256], GgmlDType::Q8_0)?,
        );
        let chosen =
            Tensor::from_iter((0..tokens).map(|token| token * 4 / tokens), &inputs.device)?;
        if inputs.device.is_cpu() {
            let dequantized = blocks.dequantize(&inputs.device)?;
            for weights in [&floats, &dequantized, &dequantized] {
                results.push(
                    x.unsqueeze(1)?
                        .matmul(&weights.index_select(&chosen, 0)?.t()?)?,
                );
            }
            continue;
        }
        let slots = Tensor::arange(0, tokens, &inputs.device)?;
        results.push(moe::moe_gemm(&x, &floats, &None, &slots, &chosen, 1, false)?.unsqueeze(1)?);
        results.push(blocks.indexed_moe_forward(&x.unsqueeze(1)?, &chosen.unsqueeze(1)?)?);
        let in_slots = moe::moe_gemm_gguf(&x, &blocks, &None, &slots, &chosen, 1, false, x.dtype());
        results.push(in_slots?.unsqueeze(1)?);
    }
    Ok(results)
}
