//! Models whose examples take a half type, and for which no reference is set up. Candle's CPU in
//! f32 stands in, which shows faults of a dtype or a device, and none of the model's logic.

use super::{in_chunks, one, step, Outputs};
use crate::case::Facts;
use crate::seeded::{uniform, Recipe};
use crate::{Case, Trial};
use anyhow::Result;
use candle_core::{DType, Device, Shape, Tensor};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use candle_transformers::models::*;
use serde_json::json;

pub fn cases() -> Vec<Case> {
    let rwkv = json!({
        "version": "V7", "vocab_size": 32, "hidden_size": 64, "attention_hidden_size": 64,
        "num_hidden_layers": 2, "head_size": 16, "num_attention_heads": 16, "intermediate_size": 96,
        "layer_norm_epsilon": 1e-5, "rescale_every": 6,
    });
    let based = json!({
        "vocab_size": 32, "n_embd": 64, "n_inner": 128, "n_layer": 3, "n_head": 4,
        "layer_norm_epsilon": 1e-5, "alt_mixer_layers": [1], "alt_mixer_2_layers": [2],
        "alt_mixer": { "num_heads": 4, "feature_dim": 4, "feature_map": { "input_dim": 4 } },
        "alt_mixer_2": { "num_heads": 4, "window_size": 8 },
    });
    let metavoice = json!({
        "block_size": 64, "vocab_size": 32, "n_layer": 2, "n_head": 4, "dim": 64,
        "speaker_emb_dim": 16, "intermediate_size": 96, "norm_eps": 1e-5,
    });

    let configs = [
        ("based", based),
        ("metavoice", metavoice),
        ("rwkv_v5", rwkv.clone()),
        ("rwkv_v6", rwkv.clone()),
        ("rwkv_v7", rwkv),
    ];
    let case = |(name, config): (&str, _)| Case {
        name: name.into(),
        facts: Facts {
            module: name.into(),
            config,
            ..Facts::default()
        },
        tensors: Default::default(),
    };
    configs.map(case).into()
}

/// Draws whatever a model asks for.
struct AnyWeights;

impl SimpleBackend for AnyWeights {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        _: Init,
        dtype: DType,
        device: &Device,
    ) -> candle_core::Result<Tensor> {
        let dims = shape.into_dims();
        let (centre, spread) = match dims.iter().filter(|&&size| size > 1).count() {
            0 | 1 if name.ends_with("weight") => (1., 0.3),
            0 | 1 => (0., 0.3),
            _ => (
                0.,
                (3. / dims.iter().max().map_or(1., |&size| size as f64)).sqrt(),
            ),
        };
        Recipe(dims, centre, spread)
            .draw(name)?
            .to_dtype(dtype)?
            .to_device(device)
    }

    /// Only RWKV 7 asks, for the rank of its low-rank matrices.
    fn get_unchecked(
        &self,
        name: &str,
        dtype: DType,
        device: &Device,
    ) -> candle_core::Result<Tensor> {
        self.get((64, 8).into(), name, Init::Const(0.), dtype, device)
    }

    fn contains_tensor(&self, _: &str) -> bool {
        true
    }
}

pub fn weights(dtype: DType, device: &Device) -> VarBuilder<'static> {
    VarBuilder::from_backend(Box::new(AnyWeights), dtype, device.clone())
}

pub fn run(t: &Trial) -> Result<Option<Outputs>> {
    let (vb, device) = (t.weights()?, t.device);
    let (mut batch, mut chunks) = (1, [1; 12]);
    let step = match &*t.case.facts.module {
        "based" => {
            chunks[0] = 9;
            let (config, mut text) = (t.config()?, Vec::new());
            // The stand-in reads the whole text each time, so that the model's caches are judged too.
            let is_stand_in = t.dtype == DType::F32 && device.is_cpu();
            step!(
                model = based::Model::new(&config, vb.clone())?,
                |ids, at| {
                    text.push(ids.clone());
                    match is_stand_in {
                        true => based::Model::new(&config, vb.clone())?
                            .forward(&Tensor::cat(&text, 1)?, 0),
                        false => model.forward(ids, at),
                    }
                }
            )
        }
        "rwkv_v5" => {
            let mut state = rwkv_v5::State::new(1, &t.config()?, device)?;
            step!(model = rwkv_v5::Model::new(&t.config()?, vb)?, |ids, _| {
                model.forward(ids, &mut state)
            })
        }
        "rwkv_v6" => {
            let mut state = rwkv_v6::State::new(1, &t.config()?, device)?;
            step!(model = rwkv_v6::Model::new(&t.config()?, vb)?, |ids, _| {
                model.forward(ids, &mut state)
            })
        }
        "rwkv_v7" => {
            chunks[0] = 9;
            let mut state = rwkv_v7::State::new_with_dtype(&t.config()?, device, t.dtype)?;
            step!(model = rwkv_v7::Model::new(&t.config()?, vb)?, |ids, _| {
                match &ids.flatten_all()?.to_vec1()?[..] {
                    single @ [_] => model.forward(ids, &mut state, single)?.reshape((1, ())),
                    several => model.forward_seq(several, &mut state)?.reshape((1, ())),
                }
            })
        }
        "metavoice" => {
            (batch, chunks[0]) = (2, 9);
            let speaker = vb.get((1, 1, 16), "speaker")?;
            step!(
                model = metavoice::transformer::Model::new(&t.config()?, vb)?,
                |ids, at| model.forward(ids, &speaker, at)
            )
        }

        _ => return Ok(None),
    };
    let ids = uniform("text").map(|u| (15. + 12. * u) as u32);
    let ids = Tensor::from_iter(ids.take(batch * chunks.iter().sum::<usize>()), device)?;
    one(
        "logits",
        in_chunks(&ids.reshape((batch, ()))?, 0, &chunks, step)?,
    )
}
