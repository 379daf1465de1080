//! Times candle-transformers' image and speech models, with random weights.

mod timing;

use anyhow::Result;
use candle_core::{DType, Device, Module, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::stable_diffusion::vae::{AutoEncoderKL, AutoEncoderKLConfig};
use candle_transformers::models::{convnext, resnet, vit, whisper};
use clap::{Parser, ValueEnum};
use std::num::NonZeroUsize;
use synthetic_gguf::RandomWeights;

#[derive(Parser)]
#[command(about = "Print the median milliseconds of a model's forward pass")]
struct Args {
    model: Model,
    /// Inputs in a pass [default: 32 for the classifiers, and otherwise 1]
    #[arg(long)]
    batch: Option<NonZeroUsize>,
    /// [default: f32 for Whisper, and otherwise f16]
    #[arg(long)]
    dtype: Option<DType>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Model {
    /// ViT-B/16, on images of 224 × 224 like the next two
    Vit,
    Resnet50,
    /// ConvNeXt-T
    Convnext,
    /// Whisper-small's encoder, on 30 s of sound
    Whisper,
    /// Stable Diffusion's decoder, to an image of 512 × 512
    Vae,
}

const CLASSES: usize = 1000;

type Forward = Box<dyn FnMut(&Tensor) -> candle_core::Result<Tensor>>;

/// With the shape of one input.
fn load(model: Model, weights: VarBuilder<'static>) -> Result<(Forward, &'static [usize])> {
    const IMAGE: &[usize] = &[3, 224, 224];
    Ok(match model {
        Model::Vit => {
            let model = vit::Model::new(&vit::Config::vit_base_patch16_224(), CLASSES, weights)?;
            (Box::new(move |x| model.forward(x)), IMAGE)
        }
        Model::Resnet50 => {
            let model = resnet::resnet50(CLASSES, weights)?;
            (Box::new(move |x| model.forward(x)), IMAGE)
        }
        Model::Convnext => {
            let model = convnext::convnext(&convnext::Config::tiny(), CLASSES, weights)?;
            (Box::new(move |x| model.forward(x)), IMAGE)
        }
        Model::Whisper => {
            let config = whisper::Config {
                num_mel_bins: 80,
                max_source_positions: 1500,
                d_model: 768,
                encoder_attention_heads: 12,
                encoder_layers: 12,
                vocab_size: 51865,
                max_target_positions: 448,
                decoder_attention_heads: 12,
                decoder_layers: 1,
                suppress_tokens: Vec::new(),
            };
            let mut encoder = whisper::model::Whisper::load(&weights, config)?.encoder;
            (Box::new(move |x| encoder.forward(x, true)), &[80, 3000])
        }
        Model::Vae => {
            let config = AutoEncoderKLConfig {
                block_out_channels: vec![128, 256, 512, 512],
                layers_per_block: 2,
                ..Default::default()
            };
            let model = AutoEncoderKL::new(weights, 3, 3, config)?;
            (Box::new(move |x| model.decode(x)), &[4, 64, 64])
        }
    })
}

fn main() -> Result<()> {
    let (args, device) = (Args::parse(), Device::best_rocm()?);
    let (usual_batch, usual_dtype) = match args.model {
        Model::Whisper => (1, DType::F32),
        Model::Vae => (1, DType::F16),
        _ => (32, DType::F16),
    };
    let dtype = args.dtype.unwrap_or(usual_dtype);
    // With these weights, ConvNeXt would load as its second version.
    let weights = RandomWeights { lacks: &[".grn."] };
    let weights = VarBuilder::from_backend(Box::new(weights), dtype, device.clone());
    let (mut forward, shape) = load(args.model, weights)?;
    let shape = [&[args.batch.map_or(usual_batch, usize::from)], shape].concat();
    let input = Tensor::randn(0f32, 1., shape, &device)?.to_dtype(dtype)?;

    println!(
        "{}",
        timing::measure(&device, || forward(&input).map(drop))?
    );
    Ok(())
}
