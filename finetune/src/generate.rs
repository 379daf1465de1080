//! Generates text with an adapter. It is not merged, since quantized or half weights would round
//! most of it away.

use crate::adapter::Adapter;
use crate::llama::{shape_of, Deltas, KeysAndValues, Llama, Places};
use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use model_files::decoder::boxed;
use model_files::generate::Generator;
use model_files::source::Source;
use std::path::Path;
use std::rc::Rc;

#[derive(Clone)]
struct Adapted {
    model: Rc<Llama>,
    deltas: Rc<Deltas>,
    places: Places,
    caches: Vec<KeysAndValues>,
}

/// [`Source::load`], with the adapter in `folder`.
pub fn load(source: &Source, folder: &Path, dtype: DType, device: &Device) -> Result<Generator> {
    let adapter = Adapter::load(folder, &shape_of(source)?)?;
    let model = Rc::new(Llama::load(source, dtype, device)?);
    let adapted = Adapted {
        deltas: Rc::new(model.deltas(&adapter)?),
        places: model.places(1)?,
        caches: vec![None; model.shape.layers],
        model,
    };
    Ok(Generator::new(
        boxed(adapted, Adapted::decode),
        source.context()?,
        source.end_tokens()?,
        device,
    ))
}

impl Adapted {
    fn decode(&mut self, ids: &Tensor, position: usize) -> Result<Tensor> {
        let count = ids.elem_count();
        anyhow::ensure!(count > 0, "there are no tokens");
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
