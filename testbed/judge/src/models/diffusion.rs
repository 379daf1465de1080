//! Denoisers, their autoencoders and their text encoders, at the sizes of `reference/diffusion.py`.

use super::calls::{one, Outputs};
use crate::Trial;
use anyhow::Result;
use candle_core::{DType, Module, Tensor};
use candle_transformers::models::stable_diffusion::{clip, unet_2d, vae};
use candle_transformers::models::{flux, mmdit, z_image};
use serde_json::json;

pub fn run(t: &Trial) -> Result<Option<Outputs>> {
    let (vb, latent, text) = (t.weights()?, || t.floats("latent"), || t.floats("text"));
    let number = |value: f32| Tensor::new(&[value], t.device)?.to_dtype(t.dtype);
    match &*t.case.name {
        "stable_diffusion-unet" => {
            let block = |out_channels, use_cross_attn| unet_2d::BlockConfig {
                out_channels,
                use_cross_attn,
                attention_head_dim: 2,
            };
            let config = unet_2d::UNet2DConditionModelConfig {
                blocks: vec![block(32, Some(1)), block(64, None)],
                layers_per_block: 1,
                norm_num_groups: 8,
                cross_attention_dim: 32,
                sliced_attention_size: Some(3),
                ..Default::default()
            };
            let model = unet_2d::UNet2DConditionModel::new(vb, 4, 4, false, config)?;
            one("noise", model.forward(&latent()?, 981., &text()?)?)
        }
        "stable_diffusion-vae" => {
            let config = vae::AutoEncoderKLConfig {
                block_out_channels: vec![32, 64],
                ..Default::default()
            };
            one(
                "image",
                vae::AutoEncoderKL::new(vb, 3, 3, config)?.decode(&latent()?)?,
            )
        }
        "stable_diffusion-clip" => {
            let config = serde_json::from_value(json!({
                "vocab_size": 32, "embed_dim": 64, "activation": "Gelu", "intermediate_size": 96,
                "max_position_embeddings": 12, "num_hidden_layers": 2, "num_attention_heads": 4,
                "projection_dim": 64,
            }))?;
            one(
                "states",
                clip::ClipTextTransformer::new(vb, &config)?.forward(&t.ids("text")?)?,
            )
        }
        "flux" => {
            let config = flux::model::Config {
                in_channels: 16,
                vec_in_dim: 24,
                context_in_dim: 32,
                hidden_size: 64,
                num_heads: 2,
                depth: 1,
                depth_single_blocks: 1,
                axes_dim: vec![4, 14, 14],
                ..flux::model::Config::dev()
            };
            let places = t.ids("places")?.unsqueeze(0)?.to_dtype(t.dtype)?;
            let text_places = Tensor::zeros((1, 7, 3), t.dtype, t.device)?;
            let velocity = flux::WithForward::forward(
                &flux::model::Flux::new(&config, vb)?,
                &latent()?,
                &places,
                &text()?,
                &text_places,
                &number(0.5)?,
                &t.floats("pooled")?,
                Some(&number(4.)?),
            );
            one("velocity", velocity?)
        }
        "flux-autoencoder" => {
            let config = flux::autoencoder::Config {
                ch: 32,
                ch_mult: vec![1, 2],
                num_res_blocks: 1,
                z_channels: 4,
                scale_factor: 1.,
                shift_factor: 0.,
                ..flux::autoencoder::Config::dev()
            };
            one(
                "image",
                flux::autoencoder::AutoEncoder::new(&config, vb)?.decode(&latent()?)?,
            )
        }
        "mmdit" => {
            let config = mmdit::model::Config {
                in_channels: 4,
                out_channels: 4,
                depth: 2,
                head_size: 32,
                adm_in_channels: 24,
                pos_embed_max_size: 8,
                context_embed_size: 32,
                ..mmdit::model::Config::sd3_medium()
            };
            let (model, times) = (
                mmdit::model::MMDiT::new(&config, false, vb)?,
                Tensor::new(&[981f32, 30.], t.device)?,
            );
            one(
                "velocity",
                model.forward(&latent()?, &times, &t.floats("pooled")?, &text()?, None)?,
            )
        }
        "z_image-transformer" => {
            let model = z_image::ZImageTransformer2DModel::new(&t.config()?, vb)?;
            let mask = Tensor::ones((1, 7), DType::U8, t.device)?;
            one(
                "velocity",
                model.forward(&latent()?, &number(0.5)?, &text()?, &mask)?,
            )
        }
        "z_image-vae" => {
            let config = serde_json::from_value(json!({
                "latent_channels": 4, "block_out_channels": [32, 64], "layers_per_block": 1,
                "scaling_factor": 1., "shift_factor": 0.,
            }))?;
            one(
                "image",
                z_image::AutoEncoderKL::new(&config, vb)?.decode(&latent()?)?,
            )
        }
        "z_image-text_encoder" => one(
            "states",
            z_image::ZImageTextEncoder::new(&t.config()?, vb)?.forward(&t.ids("text")?)?,
        ),
        _ => Ok(None),
    }
}
