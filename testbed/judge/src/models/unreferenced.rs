//! Models whose examples take a half type, and for which no reference is set up. Candle's CPU in
//! f32 stands in, which shows faults of a dtype or a device, and none of the model's logic.

use super::calls::{in_chunks, one, step, Outputs};
use crate::seeded::uniform;
use crate::Trial;
use anyhow::Result;
use candle_core::{DType, Tensor};
use candle_transformers::models::*;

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
