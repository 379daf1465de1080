//! Encoder-decoders.

use super::calls::{in_chunks, last, one, step, Outputs};
use crate::Trial;
use anyhow::Result;
use candle_core::Tensor;
use candle_transformers::models::*;

pub fn run(t: &Trial) -> Result<Option<Outputs>> {
    let step = match &*t.case.facts.module {
        "t5" => {
            let mut t5 = t5::T5ForConditionalGeneration::load(t.weights()?, &t.config()?)?;
            let encoded = t5.encode(&t.ids("source")?)?;
            step!(model = t5, |ids, _| model.decode(ids, &encoded))
        }
        "quantized_t5" => {
            let mut t5 = quantized_t5::T5ForConditionalGeneration::load(
                t.quantized_weights()?,
                &t.config()?,
            )?;
            let encoded = t5.encode(&t.ids("source")?)?;
            step!(model = t5, |ids, _| model.decode(ids, &encoded))
        }
        "marian" => {
            let mut marian = marian::MTModel::new(&t.config()?, t.weights()?)?;
            let encoded = marian.encoder().forward(&t.ids("source")?, 0)?;
            step!(model = marian, |ids, at| last(
                model.decode(ids, &encoded, at)?
            ))
        }
        "trocr" => {
            let mut trocr =
                trocr::TrOCRModel::new(&t.part("encoder")?, &t.part("decoder")?, t.weights()?)?;
            let encoded = trocr.encoder().forward(&t.floats("source")?)?;
            step!(model = trocr, |ids, at| last(
                model.decode(ids, &encoded, at)?
            ))
        }
        "blip" => {
            let blip = blip::BlipForConditionalGeneration::new(&t.config()?, t.weights()?)?;
            let encoded = t.floats("source")?.apply(blip.vision_model())?;
            step!(model = blip, |ids, _| last(
                model.text_decoder().forward(ids, &encoded)?
            ))
        }
        "whisper" => {
            let mut whisper = whisper::model::Whisper::load(&t.weights()?, t.config()?)?;
            let (encoded, text) = (
                whisper.encoder.forward(&t.floats("source")?, true)?,
                t.ids("target")?,
            );
            step!(decoder = whisper.decoder, |ids, at| {
                let states =
                    decoder.forward(&text.narrow(1, 0, at + ids.dim(1)?)?, &encoded, at == 0)?;
                decoder.final_linear(&last(states)?.unsqueeze(1)?)
            })
        }
        _ => return Ok(None),
    };
    one(
        "logits",
        in_chunks(&t.ids("target")?, 0, &t.case.facts.chunks, step)?,
    )
}
