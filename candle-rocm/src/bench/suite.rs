//! The benchmark's cases, and their sizes.

use super::cases::{Case, Group, Op};
use candle_core::quantized::GgmlDType;
use candle_core::DType;

#[rustfmt::skip]
mod table {
    use super::Op::{self, *};
    use candle_core::DType::{self, BF16, F16, F32};

    type Row = (&'static str, Op, DType, &'static [usize]);

    const LARGE: &[usize] = &[16384, 4096];
    const IMAGE: &[usize] = &[2, 320, 64, 64];
    const UNEVEN: &[usize] = &[16381, 4099];

    pub const STANDARD: &[Row] = &[
        ("add_tiny", Add, F32, &[8, 128]),
        ("broadcast_add_tiny", BroadcastAdd, F32, &[8, 128]),
        ("add_bf16", Add, BF16, LARGE),
        ("broadcast_add_bf16", BroadcastAdd, BF16, LARGE),
        ("affine_bf16", Affine, BF16, LARGE),
        ("gelu_bf16", Gelu, BF16, LARGE),
        ("silu_bf16", Silu, BF16, LARGE),
        ("cast_f32_bf16", CastToBf16, F32, LARGE),
        ("where_bf16", Where, BF16, LARGE),
        ("transpose_bf16", Transpose, BF16, LARGE),
        ("cat_bf16", Cat, BF16, LARGE),
        ("sum_rows_f32", SumRows, F32, LARGE),
        ("sum_cols_f32", SumCols, F32, LARGE),
        ("sum_all_f32", SumAll, F32, LARGE),
        ("argmax_f32", Argmax, F32, LARGE),
        ("softmax_bf16", Softmax, BF16, LARGE),
        ("rms_norm_bf16", RmsNorm, BF16, LARGE),
        ("layer_norm_bf16", LayerNorm, BF16, LARGE),
        ("index_select_bf16", IndexSelect, BF16, LARGE),
        ("index_add_f32", IndexAdd, F32, LARGE),
        ("argsort_1k", Argsort, F32, &[4096, 1024]),
        ("argsort_vocab", Argsort, F32, &[8, 128256]),
        ("conv2d_bf16", Conv2d, BF16, IMAGE),
        ("conv2d_depthwise_bf16", Conv2dDepthwise, BF16, IMAGE),
        ("conv_transpose2d_bf16", ConvTranspose2d, BF16, IMAGE),
        ("matmul_bf16", Matmul, BF16, &[4096, 4096, 4096]),
        ("linear_bf16", Linear, BF16, &[4096, 4096, 4096]),
    ];

    pub const ODD: &[Row] = &[
        ("odd_add", Add, BF16, UNEVEN),
        ("odd_broadcast_add", BroadcastAdd, BF16, UNEVEN),
        ("odd_transpose", Transpose, BF16, UNEVEN),
        ("odd_swap_heads", SwapHeads, F16, &[16, 1001, 40, 104]),
        ("odd_cat", Cat, BF16, UNEVEN),
        ("odd_sum_rows", SumRows, F32, UNEVEN),
        ("odd_sum_cols", SumCols, F32, UNEVEN),
        ("odd_sum_short_rows", SumRows, F32, &[1000003, 37]),
        ("odd_softmax", Softmax, BF16, UNEVEN),
        ("odd_softmax_short_rows", Softmax, F32, &[400009, 77]),
        ("odd_layer_norm", LayerNorm, F32, &[100003, 384]),
        ("odd_index_select", IndexSelect, BF16, UNEVEN),
        ("odd_conv2d", Conv2d, F32, &[3, 67, 57, 57]),
    ];

    pub const SMALL: &[Row] = &[
        ("small_add", Add, F32, &[8, 128]),
        ("small_silu", Silu, BF16, &[1, 14336]),
        ("small_rms_norm", RmsNorm, BF16, &[1, 4096]),
        ("small_softmax", Softmax, F32, &[32, 517]),
        ("small_softmax_vocab", Softmax, F32, &[1, 128256]),
        ("small_argmax_vocab", Argmax, F32, &[1, 128256]),
        ("small_sum_all", SumAll, F32, &[33, 1000]),
        ("small_transpose", Transpose, F32, &[12, 65, 63]),
        ("small_cat", Cat, F16, &[8, 255, 128]),
        ("small_conv2d", Conv2d, F32, &[1, 16, 28, 28]),
        ("small_linear", Linear, F32, &[1, 576, 1536]),
    ];

    pub const FEW_ROWS: &[Row] = &[
        ("linear_m1_bf16", Linear, BF16, &[1, 4096, 14336]),
        ("linear_m2_f16", Linear, F16, &[2, 14336, 4096]),
        ("linear_m4_bf16", Linear, BF16, &[4, 4096, 14336]),
        ("linear_m8_bf16", Linear, BF16, &[8, 4096, 14336]),
        ("linear_m1_f32", Linear, F32, &[1, 4096, 14336]),
        ("matmul_m1_bf16", Matmul, BF16, &[1, 4096, 14336]),
    ];

    pub const ATTENTION: &[Row] = &[
        ("attn_prefill", CausalAttention, BF16, &[4, 32, 32, 4096, 4096, 128]),
        ("attn_prefill_32k", CausalAttention, BF16, &[1, 32, 8, 32768, 32768, 128]),
        ("attn_prefill_odd", CausalAttention, F16, &[3, 28, 4, 1001, 1001, 80]),
        ("attn_prefill_wide", CausalAttention, BF16, &[2, 16, 8, 2048, 2048, 256]),
        ("attn_prefill_f32", CausalAttention, F32, &[1, 32, 32, 1024, 1024, 128]),
        ("attn_encoder", Attention, F16, &[64, 12, 12, 512, 512, 64]),
        ("attn_vae", Attention, F16, &[1, 1, 1, 4096, 4096, 512]),
        ("attn_decode", Attention, BF16, &[8, 32, 8, 1, 8192, 128]),
        ("attn_decode_gqa_f32", Attention, F32, &[2, 32, 8, 1, 16384, 128]),
        ("attn_decode_odd", Attention, F16, &[5, 14, 2, 1, 30011, 64]),
        ("attn_decode_long", Attention, BF16, &[1, 32, 8, 1, 65536, 128]),
        ("attn_decode_f32", Attention, F32, &[2, 32, 32, 1, 4096, 128]),
        ("attn_decode_short", Attention, BF16, &[1, 32, 8, 1, 300, 128]),
    ];
}

/// Every case, with each size above 8 divided by `shrink`.
pub fn all(shrink: usize) -> Vec<Case> {
    let groups = [
        (Group::Standard, table::STANDARD),
        (Group::Odd, table::ODD),
        (Group::Small, table::SMALL),
        (Group::FewRows, table::FEW_ROWS),
        (Group::Attention, table::ATTENTION),
    ];
    let mut cases = Vec::new();
    for (group, rows) in groups {
        cases.extend(rows.iter().map(|&(name, op, dtype, shape)| Case {
            name: name.into(),
            group,
            op,
            dtype,
            shape: match group {
                Group::Attention => shrunk_attention(shape, shrink),
                _ => shape.iter().map(|&size| shrunk(size, shrink)).collect(),
            },
            weights: GgmlDType::F32,
        }));
    }
    cases.extend(quantized(shrink));
    cases.extend(models(shrink));
    cases
}

fn shrunk(size: usize, shrink: usize) -> usize {
    (size / shrink).max(size.min(8))
}

/// Keeps what picks the kernel: the head size, and the query heads for each key head.
fn shrunk_attention(shape: &[usize], shrink: usize) -> Vec<usize> {
    let [batch, key_heads] = [0, 2].map(|axis| shape[axis].div_ceil(shrink));
    let [queries, keys] = [3, 4].map(|axis| shrunk(shape[axis], shrink));
    let heads = shape[1] / shape[2] * key_heads;
    vec![batch, heads, key_heads, queries, keys, shape[5]]
}

/// For each type that Candle's CUDA backend multiplies by.
fn quantized(shrink: usize) -> Vec<Case> {
    use GgmlDType::*;
    let case = |name, op, weights, shape| Case {
        name,
        group: Group::Quantized,
        op,
        dtype: DType::F32,
        shape,
        weights,
    };
    let size = |size| shrunk(size, shrink);
    let mut cases = Vec::new();
    for weights in [
        Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K, IQ4NL, IQ4XS, MXFP4,
    ] {
        let depth = size(4096).next_multiple_of(weights.block_size());
        let row_counts: &[usize] = match weights {
            Q4_0 | Q4K | IQ4NL | IQ4XS | MXFP4 => &[1, 4, 8, 32, 512],
            _ => &[1, 512],
        };
        cases.extend(row_counts.iter().map(|&rows| {
            let name = format!("qmatmul_{weights:?}_m{rows}");
            case(
                name,
                Op::Qmatmul,
                weights,
                vec![size(rows), depth, size(14336)],
            )
        }));
    }
    cases
}

fn models(shrink: usize) -> Vec<Case> {
    use {
        DType::*,
        GgmlDType::{Q4K, Q4_0},
        Op::*,
    };
    let part = |size: usize, unit: usize| (size / shrink).max(1).next_multiple_of(unit);
    let decoder =
        |[tokens, layers, width, hidden, vocabulary, heads, key_heads, head_width]: [usize; 8],
         block| {
            let shrunk_width = part(width, block);
            let shrunk_heads = (heads * shrunk_width / width).next_power_of_two();
            let group = (heads / key_heads).min(shrunk_heads);

            vec![
                part(tokens, 2),
                part(layers, 1),
                shrunk_width,
                part(hidden, block),
                part(vocabulary, 8),
                shrunk_heads,
                shrunk_heads / group,
                head_width,
            ]
        };
    let llama_7b = |tokens| decoder([tokens, 32, 4096, 11008, 32000, 32, 32, 128], 128);
    let qwen3_4b = decoder([128, 36, 2560, 9728, 151936, 32, 8, 128], 256);
    let llama_1b = decoder([128, 16, 2048, 8192, 128256, 32, 8, 64], 256);
    let minilm = |batch| {
        vec![
            part(batch, 1),
            part(128, 2),
            part(6, 1),
            part(384, 32),
            part(30522, 8),
        ]
    };
    let unet = vec![2, part(64, 2), part(320, 32), part(4, 2), part(77, 1)];
    let rows = [
        ("llama_7b_prompt", LlamaPrompt, F32, Q4_0, llama_7b(512)),
        ("llama_7b_generate", LlamaGenerate, F32, Q4_0, llama_7b(128)),
        ("qwen3_4b_generate", Qwen3Generate, F32, Q4K, qwen3_4b),
        (
            "llama_1b_generate",
            FloatLlamaGenerate,
            BF16,
            GgmlDType::BF16,
            llama_1b,
        ),
        ("minilm_1", Bert, F32, GgmlDType::F32, minilm(1)),
        ("minilm_64", Bert, F32, GgmlDType::F32, minilm(64)),
        ("sd15_unet", Unet, F16, GgmlDType::F16, unet),
    ];
    let case = |(name, op, dtype, weights, shape): (&str, _, _, _, _)| Case {
        name: name.into(),
        group: Group::Models,
        op,
        dtype,
        shape,
        weights,
    };
    rows.map(case).into()
}
