//! The formats with a codebook, and mixtures of experts, which the CPU has from us too.

use anyhow::{ensure, Result};
use candle_core::quantized::GgmlDType::{self, *};
use candle_core::quantized::{QMatMul, QTensor};
use candle_core::{DType, Device, Module, Tensor};
use test_support::weights::Rounding;
use test_support::*;

const CODEBOOKS: [GgmlDType; 3] = [IQ4NL, IQ4XS, MXFP4];

#[test]
fn products_are_the_exact_ones_within_the_rounding_of_activations() {
    for_all(&CODEBOOKS, 4, |case, dtype| {
        let rows = case.between(1, 9);
        let (columns, depth) = case.product_shape(dtype, 20_000, rows);
        let weights = case.weights(dtype, &[columns, depth])?;
        let x = case.activations(DType::F32, &[rows, depth])?.wide;
        let layer = QMatMul::from_qtensor(weights.on(&Device::Cpu)?)?;
        let got = layer.forward(&x.to_dtype(DType::F32)?.contiguous()?)?;
        let mut expected = weights.product(&x, Rounding::Bytes(dtype.block_size()))?;
        // The CPU's activations have their scale in f16.
        expected.noise = (expected.noise + (x.abs()?.matmul(&weights.wide.abs()?.t()?)? / 2048.)?)?;
        expected.check(&got.to_device(gpu())?, DType::F32)
    });
}

#[test]
fn iq4_loses_less_of_normal_weights_than_q4_0() -> Result<()> {
    let weights = Tensor::randn(0f32, 0.02, (64, 512), &Device::Cpu)?;
    let error = |dtype| -> Result<f32> {
        let restored = QTensor::quantize(&weights, dtype)?.dequantize(&Device::Cpu)?;
        Ok((restored - &weights)?.sqr()?.sum_all()?.to_scalar()?)
    };
    for dtype in [IQ4NL, IQ4XS] {
        ensure!(error(dtype)? < 0.9 * error(Q4_0)?, "{dtype:?}");
        let zeros = QTensor::quantize(&weights.zeros_like()?, dtype)?.dequantize(&Device::Cpu)?;
        ensure!(zeros.abs()?.sum_all()?.to_scalar::<f32>()? == 0.);
    }
    Ok(())
}

#[test]
fn each_row_meets_its_expert() {
    for_all(&[IQ4NL, IQ4XS, MXFP4, Q4_0], 1, |case, dtype| {
        let weights = case.weights(dtype, &[3, 5, 256])?;
        let experts = weights.on(&Device::Cpu)?;
        let x = Tensor::randn(0f32, 1., (2, 1, 256), &Device::Cpu)?;
        let ids = [[2u32, 0], [1, 2]];
        let got = experts.indexed_moe_forward(&x, &Tensor::new(&ids, &Device::Cpu)?)?;
        for (row, slot) in pairs(&[0, 1], &[0, 1]) {
            let mut bytes = weights.bytes.chunks(weights.bytes.len() / 3);
            let bytes = bytes.nth(ids[row][slot] as usize).unwrap();
            let alone = weights::qtensor(dtype, bytes, &[5, 256], &Device::Cpu)?;
            let alone = QMatMul::from_qtensor(alone)?.forward(&x.get(row)?)?;
            let error = (got.get(row)?.get(slot)? - alone.squeeze(0)?)?.abs()?;
            ensure!(error.max_all()?.to_scalar::<f32>()? < 1e-4);
        }
        let beyond = Tensor::new(&[[3u32], [0]], &Device::Cpu)?;
        judge::refused(experts.indexed_moe_forward(&x, &beyond), "no expert 3")
    });
}
