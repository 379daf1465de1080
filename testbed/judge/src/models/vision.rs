//! Image classifiers, and models that match images with texts.

use super::calls::{one, Outputs};
use crate::Trial;
use anyhow::Result;
use candle_core::{Module, Tensor};
use candle_transformers::models::*;
use serde_json::json;

const CLASSES: usize = 48;

pub fn run(t: &Trial) -> Result<Option<Outputs>> {
    let (vb, image, text) = (t.weights()?, || t.floats("image"), || t.ids("text"));
    let classes = if t.case.facts.hub.is_some() {
        1000
    } else {
        CLASSES
    };
    let both = |image: Tensor, text: Tensor| {
        Ok(Some(
            [("image".into(), image), ("text".into(), text)].into(),
        ))
    };
    let logits = match &*t.case.facts.module {
        "resnet" => resnet::resnet18(classes, vb)?.forward(&image()?)?,
        "convnext" => {
            convnext::convnext(&convnext::Config::atto(), classes, vb)?.forward(&image()?)?
        }
        "mobilenetv4" => mobilenetv4::mobilenetv4(&mobilenetv4::Config::small(), classes, vb)?
            .forward(&image()?)?,
        "repvgg" => repvgg::repvgg(&repvgg::Config::a0(), classes, vb)?.forward(&image()?)?,
        "mobileone" => {
            mobileone::mobileone(&mobileone::Config::s1(), classes, vb)?.forward(&image()?)?
        }
        "fastvit" => {
            let config = fastvit::Config {
                in_channels: 16,
                blocks: [1; 4],
                ..fastvit::Config::sa12()
            };
            fastvit::fastvit(&config, classes, vb)?.forward(&image()?)?
        }
        "efficientvit" => efficientvit::efficientvit(&efficientvit::Config::m0(), classes, vb)?
            .forward(&image()?)?,
        "hiera" => {
            let config = json!({ "channels": 8, "heads": 1, "stages": [1, 1, 2, 1] });
            hiera::hiera(&serde_json::from_value(config)?, classes, vb)?.forward(&image()?)?
        }
        "dinov2" => dinov2::DinoVisionTransformer::new(vb, 2, 32, 2)?.forward(&image()?)?,
        "dinov2reg4" => dinov2reg4::DinoVisionTransformer::new(vb, 1, 16, 1)?.forward(&image()?)?,
        "beit" => beit::BeitVisionTransformer::new(vb, 1, 16, 2)?.forward(&image()?)?,
        "segment_anything" if t.case.name.ends_with("encoder") => {
            use segment_anything::image_encoder::ImageEncoderViT;
            ImageEncoderViT::new(48, 8, 3, 32, 2, 2, 16, true, true, true, 4, &[1], vb)?
                .forward(&image()?)?
        }
        "segment_anything" => {
            let decoder = segment_anything::mask_decoder::MaskDecoder::new(64, 3, 3, 32, vb)?;
            let (places, points) = (t.floats("places")?, t.floats("points")?);
            decoder
                .forward(&image()?, &places, &points, &t.floats("mask")?, true)?
                .0
        }
        "vit" => vit::Model::new(&t.config()?, classes, vb)?.forward(&image()?)?,
        "segformer" => segformer::SemanticSegmentationModel::new(&t.config()?, classes, vb)?
            .forward(&image()?)?,
        "moondream" => {
            let config = serde_json::from_value(json!({
                "image_embedding_dim": 64, "model_dim": 48, "hidden_dim": 96, "hidden_features": 256,
                "embed_len": 9, "embed_dim": 64, "num_blocks": 2, "num_heads": 4, "act": "gelu_pytorch_tanh",
            }))?;
            moondream::VisionEncoder::new(&config, vb)?.forward(&image()?)?
        }
        "siglip" => {
            let model = siglip::Model::new(&t.config()?, vb)?;
            return both(
                model.get_image_features(&image()?)?,
                model.get_text_features(&text()?)?,
            );
        }
        "clip" => {
            let model = clip::ClipModel::new(vb, &clip_config())?;
            return both(
                model.get_image_features(&image()?)?,
                model.get_text_features(&text()?)?,
            );
        }
        "chinese_clip" => {
            let model = chinese_clip::ChineseClipModel::new(vb, &chinese_clip_config())?;
            return both(
                model.get_image_features(&image()?)?,
                model.get_text_features(&text()?, None, None)?,
            );
        }
        _ => return Ok(None),
    };
    one("logits", logits)
}

/// A real config with the sizes of `reference/vision.py`.
macro_rules! shrunk {
    ($config:expr, $width:ident $(, $field:ident = $value:expr)*) => {{
        let mut config = $config;
        (config.$width, config.intermediate_size) = (64, 96);
        (config.num_hidden_layers, config.num_attention_heads) = (2, 4);
        $(config.$field = $value;)*
        config
    }};
}

pub fn clip_vision_config() -> clip::vision_model::ClipVisionConfig {
    let real = clip::vision_model::ClipVisionConfig::vit_base_patch32();
    shrunk!(
        real,
        embed_dim,
        projection_dim = 32,
        image_size = 32,
        patch_size = 8
    )
}

fn clip_config() -> clip::ClipConfig {
    let real = clip::ClipConfig::vit_base_patch32();
    clip::ClipConfig {
        text_config: shrunk!(
            real.text_config,
            embed_dim,
            vocab_size = 32,
            max_position_embeddings = 12,
            projection_dim = 32
        ),
        vision_config: clip_vision_config(),
        ..real
    }
}

fn chinese_clip_config() -> chinese_clip::ChineseClipConfig {
    let real = chinese_clip::ChineseClipConfig::clip_vit_base_patch16();
    chinese_clip::ChineseClipConfig {
        text_config: shrunk!(
            real.text_config,
            hidden_size,
            vocab_size = 32,
            max_position_embeddings = 12
        ),
        vision_config: shrunk!(
            real.vision_config,
            hidden_size,
            image_size = 32,
            patch_size = 8
        ),
        projection_dim: 32,
        ..real
    }
}
