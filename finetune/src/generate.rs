//! Generates text with an adapter. It is not merged, since quantized or half weights would round
//! most of it away.

use crate::adapter::Adapter;
use crate::llama::{shape_of, Deltas, KeysAndValues, Llama, Places};
use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use model_files::llama::{Decoder, Generator};
use model_files::source::Source;
use std::path::Path;

struct Adapted {
    model: Llama,
    deltas: Deltas,
    places: Places,
    caches: Vec<KeysAndValues>,
}

/// [`Source::load`], with the adapter in `folder`.
pub fn load(source: &Source, folder: &Path, dtype: DType, device: &Device) -> Result<Generator> {
    let adapter = Adapter::load(folder, &shape_of(source)?)?;
    let model = Llama::load(source, dtype, device)?;
    let adapted = Adapted {
        deltas: model.deltas(&adapter)?,
        places: model.places(1)?,
        caches: vec![None; model.shape.layers],
        model,
    };
    Ok(Generator::new(
        adapted,
        source.context()?,
        source.end_tokens()?,
        device,
    ))
}

impl Decoder for Adapted {
    fn decode(&mut self, ids: &Tensor, position: usize) -> Result<Tensor> {
        let count = ids.elem_count();
        anyhow::ensure!(count > 0, "there are no tokens");
        if position == 0 {
            self.caches.fill(None);
        }
        if position + count > self.places.count() {
            self.places = self.model.places(2 * (position + count))?;
        }
        let places = self.places.narrow(position, count)?;
        let mut x = self.model.embed(ids)?;
        for (layer, cache) in self.caches.iter_mut().enumerate() {
            x = self.model.layer(layer, &x, &self.deltas, &places, cache)?;
        }
        self.model.logits(&x.narrow(0, count - 1, 1)?)
    }
}
