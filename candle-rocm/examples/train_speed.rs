//! Times training steps of models that are written in plain candle-nn.

mod timing;

use candle_core::{DType, Device, IndexOp, Module, ModuleT, Result, Tensor, D};
use candle_nn::{loss, ops, AdamW, BatchNorm, Conv2d, Conv2dConfig, Optimizer, VarBuilder, VarMap};
use clap::{Parser, ValueEnum};
use std::num::NonZeroUsize;

#[derive(Parser)]
#[command(
    about = "Print the median milliseconds of a forward pass, a backward pass and AdamW's step"
)]
struct Args {
    model: Model,
    /// Inputs in a step [default: 32 images, or 8 texts]
    #[arg(long)]
    batch: Option<NonZeroUsize>,
    /// Tokens in a text
    #[arg(long, default_value = "512")]
    length: NonZeroUsize,
    /// Elements of an attention head
    #[arg(long, default_value = "64")]
    head_size: NonZeroUsize,
    #[arg(long, default_value = "bf16")]
    dtype: DType,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Model {
    /// GPT-2's 12 blocks, with attention spelled out
    Gpt,
    /// The same with `sdpa`
    GptSdpa,
    /// The same with the embedding, the head and the cross-entropy of a whole language model
    GptLm,
    /// On images of 224 × 224, with batch norms that learn
    Resnet18,
}

const WIDTH: usize = 768;
const VOCABULARY: usize = 50257;
const CLASSES: usize = 1000;

type Loss = Box<dyn Fn() -> Result<Tensor>>;

fn gpt(args: &Args, weights: &VarBuilder) -> Result<Loss> {
    let (batch, length) = (args.batch.map_or(8, usize::from), args.length.get());
    let (model, size, device) = (args.model, args.head_size.get(), weights.device());
    let block = |at: usize| {
        let sizes = [("qkv", 1, 3), ("out", 1, 1), ("up", 1, 4), ("down", 4, 1)];
        let [qkv, out, up, down] = sizes.map(|(name, inputs, outputs)| {
            candle_nn::linear(inputs * WIDTH, outputs * WIDTH, weights.pp(at).pp(name))
        });
        Ok([qkv?, out?, up?, down?])
    };
    let blocks = (0..12).map(block).collect::<Result<Vec<_>>>()?;
    let norm = candle_nn::layer_norm(WIDTH, 1e-5, weights.pp("norm"))?;
    let mask = ((Tensor::tril2(length, DType::F32, device)? - 1.)? * 1e4)?.to_dtype(args.dtype)?;
    let start = Tensor::randn(0f32, 1., (batch, length, WIDTH), device)?.to_dtype(args.dtype)?;
    let tokens = labels(batch * length, VOCABULARY, device)?;
    let embedding = (model == Model::GptLm)
        .then(|| candle_nn::linear_no_bias(WIDTH, VOCABULARY, weights.pp("embedding")))
        .transpose()?;

    let scale = 1. / (size as f64).sqrt();
    let attend = move |qkv: Tensor| {
        let qkv = qkv
            .reshape((batch, length, 3, (), size))?
            .permute((2, 0, 3, 1, 4))?;
        let heads = if model == Model::Gpt {
            let [q, k, v] = [0, 1, 2].map(|part| qkv.i(part)?.contiguous());
            let scores = (q?.matmul(&k?.t()?)? * scale)?.broadcast_add(&mask)?;
            ops::softmax(&scores, D::Minus1)?.matmul(&v?)?
        } else {
            ops::sdpa(
                &qkv.i(0)?,
                &qkv.i(1)?,
                &qkv.i(2)?,
                None,
                true,
                scale as f32,
                1.,
            )?
        };
        heads.transpose(1, 2)?.reshape((batch, length, WIDTH))
    };
    Ok(Box::new(move || {
        let mut x = match &embedding {
            Some(table) => table.weight().embedding(&tokens)?.reshape(start.shape())?,
            None => start.clone(),
        };
        for [qkv, out, up, down] in &blocks {
            x = (&x + attend(x.apply(&norm)?.apply(qkv)?)?.apply(out)?)?;
            x = (&x + x.apply(&norm)?.apply(up)?.gelu()?.apply(down)?)?;
        }
        match &embedding {
            Some(head) => {
                loss::cross_entropy(&x.apply(&norm)?.apply(head)?.flatten_to(1)?, &tokens)
            }
            None => x.sqr()?.mean_all(),
        }
    }))
}

fn labels(count: usize, classes: usize, device: &Device) -> Result<Tensor> {
    let drawn = Tensor::rand(0f32, classes as f32 - 1., count, device)?;
    drawn.to_dtype(DType::U32)
}

struct ConvNorm(Conv2d, BatchNorm);

impl ConvNorm {
    fn new([inputs, outputs, size, stride]: [usize; 4], weights: VarBuilder) -> Result<Self> {
        let config = Conv2dConfig {
            padding: size / 2,
            stride,
            ..Conv2dConfig::default()
        };
        let conv = candle_nn::conv2d_no_bias(inputs, outputs, size, config, weights.pp("conv"))?;
        Ok(Self(
            conv,
            candle_nn::batch_norm(outputs, 1e-5, weights.pp("norm"))?,
        ))
    }
}

impl Module for ConvNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.1.forward_t(&self.0.forward(x)?, true)
    }
}

fn resnet18(args: &Args, weights: &VarBuilder) -> Result<Loss> {
    let (batch, device) = (args.batch.map_or(32, usize::from), weights.device());
    let stem = ConvNorm::new([3, 64, 7, 2], weights.pp("stem"))?;
    let channels = [64, 64, 64, 128, 128, 256, 256, 512, 512];
    let block = |at: usize| {
        let (inputs, outputs, weights) = (channels[at], channels[at + 1], weights.pp(at));
        let stride = outputs / inputs;
        let shortcut =
            (stride > 1).then(|| ConvNorm::new([inputs, outputs, 1, stride], weights.pp(0)));
        Ok((
            shortcut.transpose()?,
            ConvNorm::new([inputs, outputs, 3, stride], weights.pp(1))?,
            ConvNorm::new([outputs, outputs, 3, 1], weights.pp(2))?,
        ))
    };
    let blocks = (0..8).map(block).collect::<Result<Vec<_>>>()?;
    let head = candle_nn::linear(512, CLASSES, weights.pp("head"))?;
    let images = Tensor::randn(0f32, 1., (batch, 3, 224, 224), device)?.to_dtype(args.dtype)?;
    let labels = labels(batch, CLASSES, device)?;
    Ok(Box::new(move || {
        let mut x = (images.apply(&stem)?.relu()?)
            .pad_with_zeros(2, 1, 1)?
            .pad_with_zeros(3, 1, 1)?
            .max_pool2d_with_stride(3, 2)?;
        for (shortcut, first, second) in &blocks {
            let skipped = x.apply(&shortcut.as_ref())?;
            x = (x.apply(first)?.relu()?.apply(second)? + skipped)?.relu()?;
        }
        loss::cross_entropy(&x.mean((2, 3))?.apply(&head)?, &labels)
    }))
}

fn main() -> anyhow::Result<()> {
    let (args, device, variables) = (Args::parse(), Device::best_rocm()?, VarMap::new());
    let weights = VarBuilder::from_varmap(&variables, args.dtype, &device);
    let loss = match args.model {
        Model::Resnet18 => resnet18(&args, &weights)?,
        _ => gpt(&args, &weights)?,
    };
    let read = || loss()?.to_dtype(DType::F32)?.to_scalar::<f32>();
    let (first, mut adamw) = (read()?, AdamW::new_lr(variables.all_vars(), 1e-5)?);
    let times = timing::measure(&device, || adamw.backward_step(&loss()?))?;
    let last = read()?;
    anyhow::ensure!(last < first, "the loss went from {first} to {last}");
    println!("{times}; the loss fell from {first} to {last}");
    Ok(())
}
