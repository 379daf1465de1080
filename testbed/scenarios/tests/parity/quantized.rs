//! The ops on quantized weights, each with one small case.

use crate::table::{Row, Table};
use anyhow::{Context, Result};
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::DType::{self, BF16, F16, F32, F64};
use candle_core::{Device, Module, Tensor};
use candle_nn::moe::moe_gemm_gguf;
use std::sync::Arc;
use test_support::gpu;
use test_support::judge::{epsilon, within};
use test_support::weights::{qtensor, TYPES};

const EXPERTS: usize = 2;
const N: usize = 4;
const K: usize = 256;
/// Enough rows that a matmul is no longer a GEMV.
const MANY: usize = 16;

type Check = fn(GgmlDType) -> Result<()>;

#[rustfmt::skip]
const OPS: [(&str, &str, Check); 10] = [
    ("`dequantize`", "dequantize_block_*_f32", |t| dequantize(t, F32)),
    ("`dequantize_f16`", "dequantize_block_*_f16", |t| dequantize(t, F16)),
    ("`embedding`", "get_rows_*", embedding),
    ("`QMatMul` of one f32 row",
        "dequantize_mul_mat_vec_* mul_mat_vec_*_q8_1 quantize_q8_1 mmvq_gguf_*_f32 mmvq_gguf_quantize_q8_1_f32",
        |t| matmul(t, 1, F32)),
    ("`QMatMul` of one f16 row", "mmvq_gguf_*_f16 mmvq_gguf_quantize_q8_1_f16", |t| matmul(t, 1, F16)),
    ("`QMatMul` of one bf16 row", "mmvq_gguf_*_bf16 mmvq_gguf_quantize_q8_1_bf16", |t| matmul(t, 1, BF16)),
    ("`QMatMul` of many rows", "mul_mat_* mul_mat_q mul_mat_q_stream_k_fixup quantize_mmq_q8_1", |t| matmul(t, MANY, F32)),
    ("`moe_gemm_gguf` of one token", "moe_gemm_gguf_kernel", |t| experts(t, 1, false)),
    ("`moe_gemm_gguf` of many", "moe_gemm_gguf_prefill_kernel", |t| experts(t, MANY, false)),
    ("`indexed_moe_forward`", "indexed_moe_forward_*_q8_1", |t| experts(t, 3, true)),
];

/// ROCm takes every type in every op, so any error fails the test.
pub fn table() -> Result<Table> {
    let mut rows = Vec::new();
    for (op, kernels, check) in OPS {
        let runs = |t| {
            check(t)
                .map(|()| true)
                .with_context(|| format!("{op} in {t:?}"))
        };
        rows.push(Row {
            op: op.to_owned(),
            kernels: kernels.to_owned(),
            runs: TYPES.into_iter().map(runs).collect::<Result<_>>()?,
        });
    }
    let name = |t: GgmlDType| format!("{t:?}").to_lowercase();
    // Candle's CUDA backend keeps the first two for activations, and lacks the others.
    use GgmlDType::{IQ4NL, IQ4XS, MXFP4, Q8K, Q8_1};
    let is_for_weights = |t: &GgmlDType| !matches!(t, Q8_1 | Q8K | IQ4NL | IQ4XS | MXFP4);
    let blocks = TYPES.into_iter().filter(|t| t.block_size() > 1);
    Ok(Table {
        types: TYPES.map(name).into(),
        template_types: blocks.filter(is_for_weights).map(name).collect(),
        rows,
    })
}

/// On the GPU, and in f64 as the CPU dequantizes them.
fn weights(t: GgmlDType, dims: &[usize]) -> Result<(QTensor, Tensor)> {
    let count = dims.iter().product::<usize>() as f32;
    let values = Tensor::arange(0., count, &Device::Cpu)?.sqr()?.sin()?;
    let stored = QTensor::quantize(&values.reshape(dims)?, t)?;
    let wide = stored.dequantize(&Device::Cpu)?.to_dtype(F64)?;
    Ok((qtensor(t, &stored.data()?, dims, gpu())?, wide))
}

/// Of -1, 0 and 1, which no method rounds: on the GPU, and in f64.
fn activations(rows: usize, dtype: DType) -> Result<(Tensor, Tensor)> {
    let values = (0..rows * K).map(|index| (index * index % 11 % 3) as f64 - 1.);
    let wide = Tensor::from_iter(values, &Device::Cpu)?.reshape((rows, K))?;
    Ok((wide.to_dtype(dtype)?.to_device(gpu())?, wide))
}

/// Loose enough for any method, since some round the weights to bf16. Other tests bound each one.
fn agree(got: &Tensor, dtype: DType, want: &Tensor) -> Result<()> {
    let noise = (want.abs()?.max_all()? * epsilon(BF16))?;
    within(got, dtype, want, &noise)
}

fn dequantize(t: GgmlDType, dtype: DType) -> Result<()> {
    let (weights, wide) = weights(t, &[N, K])?;
    let got = match dtype {
        F16 => weights.dequantize_f16(gpu())?,
        _ => weights.dequantize(gpu())?,
    };
    agree(&got, dtype, &wide)
}

fn embedding(t: GgmlDType) -> Result<()> {
    let (weights, wide) = weights(t, &[N, K])?;
    let ids = Tensor::new(&[3u32, 0, 3], &Device::Cpu)?;
    let got = weights.embedding(&ids.to_device(gpu())?)?;
    agree(&got, F32, &wide.index_select(&ids, 0)?)
}

fn matmul(t: GgmlDType, rows: usize, dtype: DType) -> Result<()> {
    let ((weights, wide), (x, wide_x)) = (weights(t, &[N, K])?, activations(rows, dtype)?);
    // `from_qtensor` would make an ordinary tensor of float weights.
    let got = QMatMul::QTensor(Arc::new(weights)).forward(&x)?;
    agree(&got, dtype, &wide_x.matmul(&wide.t()?)?)
}

fn experts(t: GgmlDType, tokens: usize, is_indexed: bool) -> Result<()> {
    let (weights, wide) = weights(t, &[EXPERTS, N, K])?;
    let (x, wide_x) = activations(tokens, F32)?;
    let ids = (1..=tokens).map(|token| (token % EXPERTS) as u32);
    let ids = Tensor::from_iter(ids, &Device::Cpu)?;
    let want = wide.index_select(&ids, 0)?.matmul(&wide_x.unsqueeze(2)?)?;
    let ids = ids.to_device(gpu())?;
    let got = if is_indexed {
        let got = weights.indexed_moe_forward(&x.unsqueeze(1)?, &ids.unsqueeze(1)?)?;
        got.squeeze(1)?
    } else {
        let (experts, slots) = ids.sort_last_dim(true)?;
        moe_gemm_gguf(&x, &weights, &None, &slots, &experts, 1, tokens > 1, BF16)?
    };
    agree(&got, F32, &want.squeeze(2)?)
}
