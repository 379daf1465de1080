//! Seeded weights for a model whose case lists none.

use crate::seeded::Recipe;
use candle_core::{DType, Device, Shape, Tensor};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};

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
