//! The same random inputs for the GPU and for the CPU.

use candle_core::{DType, Device, Result, Tensor};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

pub struct Inputs {
    pub device: Device,
    dtype: DType,
    rng: StdRng,
}

impl Inputs {
    pub fn new(dtype: DType, device: &Device) -> Self {
        Self {
            device: device.clone(),
            dtype,
            rng: StdRng::seed_from_u64(0),
        }
    }

    /// Floats from -2 to 2, or integers from 0 to 3. The CPU gets halves as f32, in which it is exact.
    pub fn values(&mut self, dims: &[usize]) -> Result<Tensor> {
        let low = if self.dtype.is_int() { 0. } else { -2. };
        let values = (0..dims.iter().product()).map(|_| self.rng.random_range(low..low + 4f64));
        let rounded = Tensor::from_iter(values, &Device::Cpu)?
            .reshape(dims)?
            .to_dtype(self.dtype)?;
        match self.dtype {
            DType::F16 | DType::BF16 if self.device.is_cpu() => rounded.to_dtype(DType::F32),
            _ => rounded.to_device(&self.device),
        }
    }

    /// f32 values on the CPU, for the quantizer.
    pub fn weights(&mut self, dims: &[usize]) -> Result<Tensor> {
        let values = (0..dims.iter().product()).map(|_| self.rng.random_range(-1f32..1.));
        Tensor::from_iter(values, &Device::Cpu)?.reshape(dims)
    }

    pub fn ids(&mut self, dims: &[usize], limit: u32) -> Result<Tensor> {
        let ids = (0..dims.iter().product()).map(|_| self.rng.random_range(0..limit));
        Tensor::from_iter(ids, &self.device)?.reshape(dims)
    }
}
