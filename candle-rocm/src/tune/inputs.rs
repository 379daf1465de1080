//! The same random operands for the GPU and, in a wider type, for the CPU.

use candle_core::quantized::ggml_file::qtensor_from_ggml;
use candle_core::quantized::{GgmlDType, QMatMul};
use candle_core::{DType, Device, Result, Tensor};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// A tensor's values repeat, since drawing them all would take most of the time. It is prime, so
/// that rows differ.
const PERIOD: usize = 65_521;
const MAX_COPIES: usize = 128;

pub struct Inputs {
    pub device: Device,
    /// The type that the values are rounded to, and the one that they are held in.
    types: [DType; 2],
    shrink: usize,
    /// What the copies of a workload's weights may take.
    room: usize,
    rng: StdRng,
}

/// Copies of one operand. A model's weights do not stay in the GPU's caches, and nor do these.
pub struct InTurn<T>(Vec<T>, usize);

impl<T> InTurn<T> {
    pub fn next(&mut self) -> &T {
        self.1 = (self.1 + 1) % self.0.len();
        &self.0[self.1]
    }
}

impl Inputs {
    pub fn new(device: &Device, types: [DType; 2], shrink: usize, room: usize) -> Self {
        Self {
            device: device.clone(),
            types,
            shrink,
            room,
            rng: StdRng::seed_from_u64(0),
        }
    }

    pub fn shrunk<const N: usize>(&self, sizes: [usize; N]) -> [usize; N] {
        sizes.map(|size| size.div_ceil(self.shrink))
    }

    /// From -2 to 2.
    pub fn values(&mut self, dims: &[usize]) -> Result<Tensor> {
        let count: usize = dims.iter().product();
        let drawn = (0..count.min(PERIOD)).map(|_| self.rng.random_range(-2f64..2.));
        let rounded = Tensor::from_iter(drawn, &Device::Cpu)?.to_dtype(self.types[0])?;
        let period = rounded.to_dtype(self.types[1])?.to_device(&self.device)?;
        let all = period
            .broadcast_left(count.div_ceil(PERIOD))?
            .flatten_all()?;
        all.narrow(0, 0, count)?.reshape(dims)?.force_contiguous()
    }

    pub fn ids(&mut self, dims: &[usize], limit: usize) -> Result<Tensor> {
        let ids = (0..dims.iter().product()).map(|_| self.rng.random_range(0..limit as u32));
        Tensor::from_iter(ids, &self.device)?.reshape(dims)
    }

    pub fn weights(&mut self, dims: &[usize]) -> Result<InTurn<Tensor>> {
        let first = self.values(dims)?;
        let bytes = first.elem_count() * first.dtype().size_in_bytes();
        self.copies(bytes, || first.force_contiguous())
    }

    /// The CPU gets them dequantized, because its own product would round more than the GPU's.
    pub fn blocks(&mut self, format: GgmlDType, dims: &[usize]) -> Result<InTurn<QMatMul>> {
        let bytes = synthetic_gguf::random_blocks(format, dims.iter().product())?;
        self.copies(bytes.len(), || {
            let blocks = qtensor_from_ggml(format, &bytes, dims.into(), &self.device)?;
            Ok(match self.device.is_cpu() {
                true => QMatMul::Tensor(blocks.dequantize(&self.device)?),
                false => QMatMul::QTensor(blocks.into()),
            })
        })
    }

    fn copies<T>(&self, bytes: usize, make: impl Fn() -> Result<T>) -> Result<InTurn<T>> {
        let copies = (0..(self.room / bytes).clamp(1, MAX_COPIES)).map(|_| make());
        Ok(InTurn(copies.collect::<Result<_>>()?, 0))
    }
}
