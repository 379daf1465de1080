//! Unquantized weights for any model that loads from a `VarBuilder`.

use candle_core::{bail, DType, Device, Result, Shape, Tensor};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::Init;

/// It has a tensor of any name and shape, drawn on the device.
#[derive(Default)]
pub struct RandomWeights {
    /// No name that contains one of these exists.
    pub lacks: &'static [&'static str],
}

impl SimpleBackend for RandomWeights {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        init: Init,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        match init {
            _ if !self.contains_tensor(name) => bail!("there is no random weight {name}"),
            Init::Const(value) => Tensor::ones(shape, dtype, device)? * value,
            _ => Tensor::randn(0f32, 0.02, shape, device)?.to_dtype(dtype),
        }
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        bail!("the random weight {name} needs a shape")
    }

    fn contains_tensor(&self, name: &str) -> bool {
        !self.lacks.iter().any(|part| name.contains(part))
    }
}
