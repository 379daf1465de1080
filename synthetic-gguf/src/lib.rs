//! The sizes of a language model, and quantized weights for it that are the same each time.

mod random_weights;

pub use random_weights::RandomWeights;

use candle_core::quantized::gguf_file::{Content, TensorInfo, Value, VersionedMagic};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Result, Tensor};
use std::collections::HashMap;
use std::io::Cursor;

/// The sizes of a decoder-only language model.
#[derive(Clone, Copy)]
pub struct Decoder {
    pub tokens: usize,
    pub layers: usize,
    pub width: usize,
    pub hidden: usize,
    pub vocabulary: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_width: usize,
}

/// Repeats a short run of real blocks, since quantizing them all would take minutes.
pub fn random_blocks(dtype: GgmlDType, weights: usize) -> Result<Vec<u8>> {
    // A prime number of blocks, so that neighbouring rows differ.
    let sample = weights.min(251 * dtype.block_size());
    let scattered =
        |index: u32| (index.pow(2).wrapping_mul(2_654_435_761) >> 16) as f32 / 1e6 - 0.033;
    let sample = Tensor::from_iter((0..sample as u32).map(scattered), &Device::Cpu)?;
    let sample = QTensor::quantize(&sample, dtype)?;
    let (sample, bytes) = (
        sample.data()?,
        weights / dtype.block_size() * dtype.type_size(),
    );
    let mut blocks = sample.repeat(bytes.div_ceil(sample.len()));
    blocks.truncate(bytes);
    Ok(blocks)
}

/// A GGUF file in memory whose matrices all start at one place. Each gets its own device memory.
pub fn model_file(
    architecture: &str,
    sizes: &Decoder,
    dtype: GgmlDType,
) -> Result<(Content, Cursor<Vec<u8>>)> {
    let Decoder {
        layers,
        width,
        hidden,
        vocabulary,
        heads,
        key_heads,
        head_width,
        ..
    } = *sizes;
    let (queries, keys) = (heads * head_width, key_heads * head_width);
    let mut file = 1f32.to_le_bytes().repeat(width.max(head_width));
    let matrices_start = file.len() as u64;
    let tallest = width.max(hidden).max(vocabulary).max(queries);
    file.extend(random_blocks(dtype, width * tallest)?);

    let mut tensor_infos = HashMap::new();
    let mut add = |name: &str, dims: &[usize]| {
        let (ggml_dtype, offset) = match dims {
            [_] => (GgmlDType::F32, 0),
            _ => (dtype, matrices_start),
        };
        let info = TensorInfo {
            ggml_dtype,
            shape: dims.into(),
            offset,
        };
        tensor_infos.insert(format!("{name}.weight"), info);
    };
    add("token_embd", &[vocabulary, width]);
    add("output", &[vocabulary, width]);
    add("output_norm", &[width]);
    for layer in 0..layers {
        let mut add = |part, dims: &[usize]| add(&format!("blk.{layer}.{part}"), dims);
        add("attn_q", &[queries, width]);
        add("attn_k", &[keys, width]);
        add("attn_v", &[keys, width]);
        add("attn_output", &[width, queries]);
        add("ffn_gate", &[hidden, width]);
        add("ffn_up", &[hidden, width]);
        add("ffn_down", &[width, hidden]);
        add("attn_norm", &[width]);
        add("ffn_norm", &[width]);
        add("attn_q_norm", &[head_width]);
        add("attn_k_norm", &[head_width]);
    }

    let count = |count: usize| Value::U32(count as u32);
    let metadata = [
        ("attention.head_count", count(heads)),
        ("attention.head_count_kv", count(key_heads)),
        ("attention.key_length", count(head_width)),
        ("attention.layer_norm_rms_epsilon", Value::F32(1e-5)),
        ("block_count", count(layers)),
        ("context_length", count(sizes.tokens)),
        ("embedding_length", count(width)),
        ("rope.dimension_count", count(head_width)),
        ("rope.freq_base", Value::F32(1e4)),
    ];
    let content = Content {
        magic: VersionedMagic::GgufV3,
        metadata: metadata
            .map(|(key, value)| (format!("{architecture}.{key}"), value))
            .into(),
        tensor_infos,
        tensor_data_offset: 0,
    };
    Ok((content, Cursor::new(file)))
}
