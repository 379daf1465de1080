//! The sizes of a language model, and quantized weights for it that are the same each time.

mod random_weights;

pub use random_weights::RandomWeights;

use candle_core::quantized::ggml_file::qtensor_from_ggml;
use candle_core::quantized::gguf_file::{self, Content, TensorInfo, Value, VersionedMagic};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Result, Tensor};
use std::io::{Cursor, Seek, Write};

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

impl Decoder {
    /// Each tensor's name and shape.
    fn tensors(&self) -> Vec<(String, Vec<usize>)> {
        let Decoder {
            width,
            hidden,
            vocabulary,
            ..
        } = *self;
        let [queries, keys] = [self.heads, self.key_heads].map(|heads| heads * self.head_width);
        let mut tensors = Vec::new();
        let mut add = |name: &str, dims: &[usize]| {
            tensors.push((format!("{name}.weight"), dims.to_vec()));
        };
        add("token_embd", &[vocabulary, width]);
        add("output", &[vocabulary, width]);
        add("output_norm", &[width]);
        for layer in 0..self.layers {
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
        }
        tensors
    }

    fn metadata(&self, architecture: &str) -> Vec<(String, Value)> {
        let count = |count: usize| Value::U32(count as u32);
        let metadata = [
            ("attention.head_count", count(self.heads)),
            ("attention.head_count_kv", count(self.key_heads)),
            ("attention.key_length", count(self.head_width)),
            ("attention.layer_norm_rms_epsilon", Value::F32(1e-5)),
            ("block_count", count(self.layers)),
            ("context_length", count(self.tokens)),
            ("embedding_length", count(self.width)),
            ("feed_forward_length", count(self.hidden)),
            ("rope.dimension_count", count(self.head_width)),
            ("rope.freq_base", Value::F32(1e4)),
            ("vocab_size", count(self.vocabulary)),
        ];
        metadata
            .map(|(key, value)| (format!("{architecture}.{key}"), value))
            .into()
    }
}

/// A GGUF file in memory whose matrices all start at one place. Each gets its own device memory.
pub fn model_file(
    architecture: &str,
    sizes: &Decoder,
    dtype: GgmlDType,
) -> Result<(Content, Cursor<Vec<u8>>)> {
    let mut tensors = sizes.tensors();
    for layer in 0..sizes.layers {
        let norm = |of| {
            (
                format!("blk.{layer}.attn_{of}_norm.weight"),
                vec![sizes.head_width],
            )
        };
        tensors.extend(["q", "k"].map(norm));
    }
    let mut file = 1f32.to_le_bytes().repeat(sizes.width.max(sizes.head_width));
    let matrices_start = file.len() as u64;
    let queries = sizes.heads * sizes.head_width;
    let tallest = sizes
        .width
        .max(sizes.hidden)
        .max(sizes.vocabulary)
        .max(queries);
    file.extend(random_blocks(dtype, sizes.width * tallest)?);

    let info = |dims: Vec<usize>| {
        let (ggml_dtype, offset) = match dims[..] {
            [_] => (GgmlDType::F32, 0),
            _ => (dtype, matrices_start),
        };
        TensorInfo {
            ggml_dtype,
            shape: dims.into(),
            offset,
        }
    };
    let content = Content {
        magic: VersionedMagic::GgufV3,
        metadata: sizes.metadata(architecture).into_iter().collect(),
        tensor_infos: (tensors.into_iter().map(|(name, dims)| (name, info(dims)))).collect(),
        tensor_data_offset: 0,
    };
    Ok((content, Cursor::new(file)))
}

/// Writes a Llama model that llama.cpp loads too. Its value and down projections are `finer`.
pub fn write_llama(
    file: &mut (impl Write + Seek),
    sizes: &Decoder,
    usual: GgmlDType,
    finer: GgmlDType,
) -> Result<()> {
    let mut metadata = sizes.metadata("llama");
    for (key, text) in [
        ("general.architecture", "llama"),
        ("tokenizer.ggml.model", "none"),
    ] {
        metadata.push((key.into(), Value::String(text.into())));
    }
    let mut tensors = Vec::new();
    for (name, dims) in sizes.tensors() {
        let count = dims.iter().product();
        let (dtype, bytes) = match dims[..] {
            [_] => (GgmlDType::F32, 1f32.to_le_bytes().repeat(count)),
            _ if name.contains("attn_v") || name.contains("ffn_down") => {
                (finer, random_blocks(finer, count)?)
            }
            _ => (usual, random_blocks(usual, count)?),
        };
        tensors.push((name, qtensor_from_ggml(dtype, &bytes, dims, &Device::Cpu)?));
    }
    gguf_file::write(file, &borrowed(&metadata), &borrowed(&tensors))
}

fn borrowed<T>(named: &[(String, T)]) -> Vec<(&str, &T)> {
    named.iter().map(|(name, value)| (&**name, value)).collect()
}
