//! Decoders whose prompt holds an image or a sound.

use super::calls::{in_chunks, last, one, step, Outputs, Step};
use super::vision;
use crate::Trial;
use anyhow::Result;
use candle_core::{DType, Module, Tensor};
use candle_transformers::models::*;
use serde_json::json;

const MEDIUM_TOKEN: u32 = 31;

pub fn run(t: &Trial) -> Result<Option<Outputs>> {
    let step = match &*t.case.facts.module {
        "paligemma" => {
            let image = t.floats("image")?;
            step!(
                model = paligemma::Model::new(&t.config()?, t.weights()?)?,
                |ids, at| match at {
                    0 => model.setup(&image, ids),
                    _ => model.forward(ids),
                }
            )
        }
        "colpali" => {
            let mut model = colpali::Model::new(&t.part("vlm_config")?, t.weights()?)?;
            let page = model.forward_images(&t.floats("image")?, &t.ids("text")?)?;
            let query = model.forward_text(&t.ids("text")?)?;
            return Ok(Some(
                [("page".into(), page), ("query".into(), query)].into(),
            ));
        }
        "pixtral" => pixtral(t)?,
        "llava" => llava(t)?,
        "voxtral" => voxtral(t)?,
        "qwen3_vl" => qwen3_vl(t)?,
        "paddleocr_vl" => paddleocr_vl(t)?,
        _ => return Ok(None),
    };
    one(
        "logits",
        in_chunks(&t.ids("text")?, 0, &t.case.facts.chunks, step)?,
    )
}

fn pixtral(t: &Trial) -> Result<Step> {
    let pixtral = pixtral::Model::new(&t.config()?, t.weights()?)?;
    let image = pixtral.encode_image(&t.floats("image")?.to_dtype(DType::F32)?)?;
    let image = image.to_dtype(t.dtype)?;
    Ok(step!(model = pixtral, |ids, at| {
        if at > 0 {
            return model.lm_forward(ids);
        }
        let text = model.language_model.embed_tokens().forward(ids)?;
        model.lm_forward_embeds(&Tensor::cat(&[&image, &text], 1)?)
    }))
}

/// `count` places for the medium go after the second token.
fn with_places(ids: &Tensor, count: usize) -> candle_core::Result<Tensor> {
    let places = Tensor::full(MEDIUM_TOKEN, (1, count), ids.device())?;
    Tensor::cat(
        &[
            ids.narrow(1, 0, 2)?,
            places,
            ids.narrow(1, 2, ids.dim(1)? - 2)?,
        ],
        1,
    )
}

fn llava(t: &Trial) -> Result<Step> {
    let mut settings = t.part::<serde_json::Value>("text_config")?;
    let own = json!({
        "architectures": [], "image_aspect_ratio": "anyres", "image_crop_resolution": 32,
        "image_grid_pinpoints": [[64, 32], [32, 64]], "image_split_resolution": 32,
        "mm_hidden_size": 64, "mm_patch_merge_type": "spatial_unpad",
        "mm_projector_type": "mlp2x_gelu", "mm_use_im_start_end": false,
        "mm_vision_select_feature": "patch", "mm_vision_select_layer": -2,
        "dtype": "float16", "image_token_index": MEDIUM_TOKEN, "hf": true,
    });
    for (key, value) in own.as_object().into_iter().flatten() {
        settings[key] = value.clone();
    }
    let config: llava::config::LLaVAConfig = serde_json::from_value(settings)?;
    let mut vision = vision::clip_vision_config();
    vision.num_hidden_layers = 3;
    let mut cache = llama::Cache::new(true, t.dtype, &config.to_llama_config(), t.device)?;
    let (tiles, mut position) = ([t.floats("image")?], 0);
    Ok(step!(
        model = llava::LLaVA::load(t.weights()?, &config, Some(vision))?,
        |ids, at| {
            let embeds = match at {
                0 => {
                    let ids = with_places(ids, 1)?.to_dtype(DType::I64)?;
                    model.prepare_inputs_labels_for_multimodal(&ids, &tiles, &[(64, 32)])?
                }
                _ => model.llama.embed(ids)?,
            };
            position += embeds.dim(1)?;
            model.forward(&embeds, position - embeds.dim(1)?, &mut cache)
        }
    ))
}

fn paddleocr_vl(t: &Trial) -> Result<Step> {
    const PLACES: usize = 6;
    let (image, grid) = (t.floats("image")?, Tensor::new(&[[1u32, 4, 6]], t.device)?);
    Ok(step!(
        model = paddleocr_vl::PaddleOCRVLModel::new(&t.config()?, t.weights()?)?,
        |ids, at| match at {
            0 => model.forward(&with_places(ids, PLACES)?, Some(&image), Some(&grid), 0),
            _ => model.forward(ids, None, None, at + PLACES),
        }
    ))
}

fn qwen3_vl(t: &Trial) -> Result<Step> {
    const PLACES: usize = 6;
    let (patches, grid) = (t.floats("image")?, Tensor::new(&[[1u32, 4, 6]], t.device)?);
    Ok(step!(
        model = qwen3_vl::Qwen3VLModel::new(&t.config()?, t.weights()?)?,
        |ids, at| {
            if at > 0 {
                return model.forward(
                    ids,
                    None,
                    None,
                    None,
                    None,
                    vec![],
                    vec![],
                    vec![],
                    &[at + PLACES],
                );
            }
            let (ids, spans) = (with_places(ids, PLACES)?, vec![vec![(2, 2 + PLACES)]]);
            model.forward(
                &ids,
                Some(patches.clone()),
                None,
                Some(grid.clone()),
                None,
                vec![],
                spans,
                vec![],
                &[0],
            )
        }
    ))
}

fn voxtral(t: &Trial) -> Result<Step> {
    const PLACES: usize = 6;
    let config = voxtral::VoxtralConfig {
        audio_config: voxtral::VoxtralEncoderConfig {
            hidden_size: 32,
            intermediate_size: 128,
            num_hidden_layers: 2,
            num_attention_heads: 2,
            num_key_value_heads: 2,
            head_dim: 16,
            num_mel_bins: 8,
            max_source_positions: 24,
            ..Default::default()
        },
        text_config: t.part("text_config")?,
        audio_token_id: MEDIUM_TOKEN as usize,
        projector_hidden_act: "gelu".into(),
    };
    let mut cache = voxtral::VoxtralCache::new(true, t.dtype, &config.text_config, t.device)?;
    let sound = t.floats("sound")?;
    let model = voxtral::VoxtralForConditionalGeneration::new(&config, t.weights()?)?;
    Ok(step!(model = model, |ids, at| {
        let logits = match at {
            0 => model.forward(&with_places(ids, PLACES)?, Some(&sound), &mut cache, 0)?,
            _ => model.forward(ids, None, &mut cache, at + PLACES)?,
        };
        if logits.rank() == 3 {
            last(logits)
        } else {
            Ok(logits)
        }
    }))
}
