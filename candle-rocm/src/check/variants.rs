//! Checks of the kernels that only large problems get. They are forced on small ones.

use super::inputs::Inputs;
use super::products::{layer, products, QUANTIZED_LOSS};
use super::spec::{Check, Outputs, UP_TO_F32};
use candle_core::quantized::GgmlDType;
use candle_core::{DType, Error, Module};
use candle_nn::{ops, GroupNorm};
use candle_transformers::utils::build_additive_causal_mask;
use rocm_backend::{AttentionAlgo, ConvAlgo, MatmulAlgo, Tuning};

#[rustfmt::skip]
pub const CHECKS: &[Check] = &[
    Check { name: "matmul tiles", dtypes: UP_TO_F32, loss: 0., run: float_tiles },
    Check { name: "quantized tiles", dtypes: &[DType::F32], loss: QUANTIZED_LOSS, run: quantized_tiles },
    Check { name: "convolution tiles", dtypes: UP_TO_F32, loss: 0., run: convolution_tiles },
    Check { name: "fused scan of a mask", dtypes: UP_TO_F32, loss: 0., run: scanned_mask },
    Check { name: "fused group norm", dtypes: UP_TO_F32, loss: 0., run: group_norm },
];

/// No family has more.
const TILE_SHAPES: usize = 4;

fn tuned(
    inputs: &mut Inputs,
    change: impl FnOnce(&mut Tuning),
    run: impl FnOnce(&mut Inputs) -> Outputs,
) -> Outputs {
    let device = inputs.device.clone();
    if device.is_cpu() {
        return run(inputs);
    }
    let backend = device.as_rocm_device()?.backend();
    let usual = backend.adjust_tuning(change).map_err(Error::wrap)?;
    let results = run(inputs);
    backend.retune(&usual).map_err(Error::wrap)?;
    results
}

fn in_each_tile(
    inputs: &mut Inputs,
    force: impl Fn(&mut Tuning),
    run: impl Fn(&mut Inputs) -> Outputs,
) -> Outputs {
    let mut results = Vec::new();
    for tile in 0..TILE_SHAPES {
        let change = |tuning: &mut Tuning| {
            force(tuning);
            tuning.forced.tile = Some(tile);
        };
        results.extend(tuned(inputs, change, &run)?);
    }
    Ok(results)
}

fn float_tiles(inputs: &mut Inputs) -> Outputs {
    let force = |tuning: &mut Tuning| tuning.forced.matmul = Some(MatmulAlgo::Gemm);
    in_each_tile(inputs, force, |inputs| products(inputs, &[[40, 64, 48]]))
}

fn quantized_tiles(inputs: &mut Inputs) -> Outputs {
    let mut results = Vec::new();
    for algo in [MatmulAlgo::QGemm, MatmulAlgo::QGemmInt8] {
        let force = |tuning: &mut Tuning| tuning.forced.matmul = Some(algo);
        results.extend(in_each_tile(inputs, force, |inputs| {
            let layer = layer(inputs, &[20, 256], GgmlDType::Q4K)?;
            Ok(vec![layer.forward(&inputs.values(&[70, 256])?)?])
        })?);
    }
    Ok(results)
}

fn convolution_tiles(inputs: &mut Inputs) -> Outputs {
    use ConvAlgo::*;
    let mut results = Vec::new();
    for (algo, taps) in [(Pointwise, 1), (Halo, 3), (Gather, 2)] {
        let force = |tuning: &mut Tuning| tuning.forced.conv = Some(algo);
        results.extend(in_each_tile(inputs, force, |inputs| {
            let images = inputs.values(&[1, 16, 8, 8])?;
            let filters = inputs.values(&[40, 16, taps, taps])?;
            Ok(vec![images.conv2d(&filters, taps / 2, 1, 1, 1)?])
        })?);
    }
    Ok(results)
}

fn scanned_mask(inputs: &mut Inputs) -> Outputs {
    let change = |tuning: &mut Tuning| {
        tuning.forced.attention = Some(AttentionAlgo::Prefill);
        tuning.attention.min_products_to_scan_mask = 0;
    };
    tuned(inputs, change, |inputs| {
        let x = inputs.values(&[1, 4, 70, 32])?;
        let mask = build_additive_causal_mask(70, 0, None, x.device(), x.dtype())?;
        let scores = (x.matmul(&x.t()?)? / 32.)?.broadcast_add(&mask)?;
        Ok(vec![ops::softmax_last_dim(&scores)?.matmul(&x)?])
    })
}

fn group_norm(inputs: &mut Inputs) -> Outputs {
    let change = |tuning: &mut Tuning| tuning.general.max_fused_norm_row = 4096;
    tuned(inputs, change, |inputs| {
        let x = inputs.values(&[1, 4, 48, 48])?;
        let norm = GroupNorm::new(inputs.values(&[4])?, inputs.values(&[4])?, 4, 2, 1e-5)?;
        Ok(vec![norm.forward(&x)?])
    })
}
