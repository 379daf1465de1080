//! Loads the frozen weights, from safetensors or GGUF.

use crate::shape::{Projection, Shape};
use anyhow::{ensure, Context, Result};
use candle_core::quantized::{gguf_file, QMatMul};
use candle_core::{DType, Device, Tensor};
use candle_transformers::gguf::{self, Settings};
use candle_transformers::models::llama::Config;
use candle_transformers::rope::Rope;
use model_files::convert::rope_factors;
use model_files::folder::ModelFolder;
use model_files::source::Source;
use std::path::Path;

/// In the order of [`Projection::ALL`].
const GGUF_NAMES: [&str; 7] = [
    "attn_q",
    "attn_k",
    "attn_v",
    "attn_output",
    "ffn_gate",
    "ffn_up",
    "ffn_down",
];

pub struct Llama {
    pub shape: Shape,
    pub dtype: DType,
    pub device: Device,
    pub(super) embedding: QMatMul,
    pub(super) layers: Vec<Layer>,
    pub(super) norm: Tensor,
    pub(super) output: QMatMul,
    pub(super) epsilon: f32,
    pub(super) rope: Rope,
    /// GGUF has the rows of q and k in an order in which RoPE turns neighbours together.
    pub(super) is_interleaved: bool,
}

pub(super) struct Layer {
    pub attention_norm: Tensor,
    pub mlp_norm: Tensor,
    /// In the order of [`Projection::ALL`].
    pub projections: Vec<QMatMul>,
}

/// It reads no weights.
pub fn shape_of(source: &Source) -> Result<Shape> {
    match source {
        Source::Folder(folder) => folder_shape(&folder.llama_config()?),
        Source::Gguf(file) => {
            file.architecture().require_llama()?;
            gguf_shape(&gguf_file::open(file.path())?.0)
        }
    }
}

fn folder_shape(config: &Config) -> Result<Shape> {
    let head = config.hidden_size.checked_div(config.num_attention_heads);
    Ok(Shape {
        layers: config.num_hidden_layers,
        width: config.hidden_size,
        hidden: config.intermediate_size,
        heads: config.num_attention_heads,
        key_heads: config.num_key_value_heads,
        head: head.context("the model has no heads")?,
    })
}

fn settings(file: &gguf_file::Content) -> Settings<'_> {
    Settings {
        file,
        arch: "llama",
    }
}

fn required<T>(name: &str, value: Option<T>) -> Result<T> {
    value.with_context(|| format!("the file has no llama.{name}"))
}

fn gguf_shape(file: &gguf_file::Content) -> Result<Shape> {
    gguf::check(file)?;
    let settings = settings(file);
    let size = |name| required(name, settings.size(name)?);
    let experts = settings.size("expert_count")?.unwrap_or(0);
    ensure!(experts <= 1, "a mixture of experts takes no adapter");
    settings.without(&[
        "blk.0.attn_q.bias",
        "blk.0.attn_output.bias",
        "blk.0.ffn_up.bias",
    ])?;
    let (width, heads) = (size("embedding_length")?, size("attention.head_count")?);
    let head = settings
        .size("attention.key_length")?
        .unwrap_or(width / heads);
    let turning = size("rope.dimension_count")?;
    ensure!(
        turning == head,
        "RoPE turns {turning} of a head's {head} elements, and must turn all"
    );
    let up = file.tensor_infos.get("blk.0.ffn_up.weight");
    Ok(Shape {
        layers: size("block_count")?,
        width,
        hidden: up
            .context("the file has no blk.0.ffn_up.weight")?
            .shape
            .dims2()?
            .0,
        heads,
        key_heads: size("attention.head_count_kv")?,
        head,
    })
}

impl Llama {
    pub fn load(source: &Source, dtype: DType, device: &Device) -> Result<Self> {
        source.check_dtype(dtype)?;
        match source {
            Source::Folder(folder) => Self::from_folder(folder, dtype, device),
            Source::Gguf(file) => Self::from_gguf(file.path(), device)
                .with_context(|| format!("cannot load {}", file.path().display())),
        }
    }

    fn from_folder(folder: &ModelFolder, dtype: DType, device: &Device) -> Result<Self> {
        let (config, weights) = (folder.llama_config()?, folder.weights(dtype, device)?);
        let shape = folder_shape(&config)?;
        let norm = |name: &str| weights.get(shape.width, &format!("{name}.weight"));
        let matrix = |name: &str, dims: (usize, usize)| {
            weights
                .get(dims, &format!("{name}.weight"))
                .map(QMatMul::Tensor)
        };
        let layer = |layer: usize| {
            let projections = Projection::ALL
                .iter()
                .map(|&p| matrix(&p.module(layer), shape.of(p)));
            Ok(Layer {
                attention_norm: norm(&format!("model.layers.{layer}.input_layernorm"))?,
                mlp_norm: norm(&format!("model.layers.{layer}.post_attention_layernorm"))?,
                projections: projections.collect::<Result<_, _>>()?,
            })
        };
        let table = (config.vocab_size, shape.width);
        let embedding = matrix("model.embed_tokens", table)?;
        let mut rope = Rope::new(shape.head, config.rope_theta.into());
        if let Some(factors) = rope_factors(&config, shape.head) {
            rope = rope.slowed("rope_scaling", &factors)?;
        }
        Ok(Self {
            shape,
            dtype,
            device: device.clone(),
            output: match config.tie_word_embeddings {
                true => embedding.clone(),
                false => matrix("lm_head", table)?,
            },
            embedding,
            layers: (0..shape.layers).map(layer).collect::<Result<_>>()?,
            norm: norm("model.norm")?,
            epsilon: config.rms_norm_eps as f32,
            rope,
            is_interleaved: false,
        })
    }

    fn from_gguf(path: &Path, device: &Device) -> Result<Self> {
        const EPSILON: &str = "attention.layer_norm_rms_epsilon";
        let (file, mut reader) = gguf_file::open(path)?;
        let shape = gguf_shape(&file)?;
        let rope = settings(&file).rope(shape.head, 10000., &mut reader)?;
        let mut read = |name: &str| file.tensor(&mut reader, &format!("{name}.weight"), device);
        let mut layers = Vec::new();
        for layer in 0..shape.layers {
            let mut read = |name: &str| read(&format!("blk.{layer}.{name}"));
            let projections = GGUF_NAMES
                .iter()
                .map(|name| QMatMul::from_qtensor(read(name)?));
            layers.push(Layer {
                projections: projections.collect::<Result<_, _>>()?,
                attention_norm: read("attn_norm")?.dequantize(device)?,
                mlp_norm: read("ffn_norm")?.dequantize(device)?,
            });
        }
        let embedding = QMatMul::from_qtensor(read("token_embd")?)?;
        Ok(Self {
            shape,
            dtype: DType::F32,
            device: device.clone(),
            output: match file.tensor_infos.contains_key("output.weight") {
                true => QMatMul::from_qtensor(read("output")?)?,
                false => embedding.clone(),
            },
            embedding,
            layers,
            norm: read("output_norm")?.dequantize(device)?,
            epsilon: required(EPSILON, settings(&file).real(EPSILON)?)? as f32,
            rope,
            is_interleaved: true,
        })
    }
}
