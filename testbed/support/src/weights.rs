//! Random stored weights, and how far a product with them may be from the exact one.

use crate::judge::{elements, epsilon, within};
use crate::{Case, Operand, Values};
use anyhow::Result;
use candle_core::quantized::GgmlDType::{self, *};
use candle_core::quantized::{QStorage, QTensor};
use candle_core::{DType, Device, Tensor};
use half::{bf16, f16};
use rand::Rng;

pub const TYPES: [GgmlDType; 18] = [
    F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, Q2K, Q3K, Q4K, Q5K, Q6K, Q8K, IQ4NL, IQ4XS,
    MXFP4,
];
pub const ACTIVATIONS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

/// gfx90a's matrix instructions take a smaller f16 for zero.
const LEAST_NORMAL_F16: f64 = 1. / (1 << 14) as f64;

/// Where a block keeps its floats, and the largest integer that each one multiplies.
fn factors(dtype: GgmlDType) -> &'static [(usize, f32)] {
    match dtype {
        F32 | F16 | BF16 => &[(0, 1.)],
        Q4_0 => &[(0, 8.)],
        Q4_1 => &[(0, 15.), (2, 1.)],
        Q5_0 => &[(0, 16.)],
        Q5_1 => &[(0, 31.), (2, 1.)],
        Q8_0 | Q8_1 | Q8K => &[(0, 128.)],
        Q2K => &[(80, 15. * 3.), (82, 15.)],
        Q3K => &[(108, 32. * 4.)],
        Q4K => &[(0, 63. * 15.), (2, 63.)],
        Q5K => &[(0, 63. * 31.), (2, 63.)],
        Q6K => &[(208, 128. * 32.)],
        IQ4NL => &[(0, 127.)],
        IQ4XS => &[(0, 32. * 127.)],
        MXFP4 => &[(0, 12.)],
    }
}

pub fn qtensor(dtype: GgmlDType, bytes: &[u8], dims: &[usize], device: &Device) -> Result<QTensor> {
    let storage = QStorage::from_data(bytes.into(), device, dtype)?;
    Ok(QTensor::new(storage, dims)?)
}

pub struct Weights {
    pub dtype: GgmlDType,
    pub bytes: Vec<u8>,
    /// As the CPU dequantizes them, in f64.
    pub wide: Tensor,
    /// No weight, and neither of the two terms that make one, is larger.
    largest: f64,
}

/// What a product rounds its operands to, before it sums in f32.
#[derive(Clone, Copy, Debug)]
pub enum Rounding {
    /// The activations, to 127 steps on each side of zero in each run of this many.
    Bytes(usize),
    /// Both operands, to this type.
    Both(DType),
    /// The activations, to the type of float weights.
    Activations(DType),
}

/// The methods of docs/quantized.md.
impl Rounding {
    pub const FEW_ROWS: Self = Self::Bytes(16);
    pub const HALF_TILES: Self = Self::Both(DType::F16);
    pub const INT8_TILES: Self = Self::Bytes(32);
    pub const SLABS: Self = Self::Both(DType::BF16);

    pub fn of_tiles(target: &str) -> Self {
        match target == "gfx906" || target.starts_with("gfx103") {
            true => Self::INT8_TILES,
            false => Self::HALF_TILES,
        }
    }
}

impl Case {
    /// Every bit is random, so that these hold patterns that no quantizer would make.
    pub fn weights(&mut self, dtype: GgmlDType, dims: &[usize]) -> Result<Weights> {
        // At the smaller size, as in real models, the K types have denormal scales.
        let size = self.pick(&[1f32, 1., 1., 1. / 64.]);
        self.note(format!("{dtype:?} weights {dims:?} of size {size}"));
        let blocks = dims.iter().product::<usize>() / dtype.block_size();
        let mut bytes = vec![0; blocks * dtype.type_size()];
        self.rng.fill(&mut bytes[..]);
        for block in bytes.chunks_mut(dtype.type_size()) {
            for &(at, levels) in factors(dtype) {
                let field = &mut block[at..];
                // A prime, so that an f32 has all its bits.
                let unit = f32::from(i16::from_le_bytes([field[0], field[1]])) / 32771.;
                let factor = unit * size / levels;
                match dtype {
                    F32 | Q8K => field[..4].copy_from_slice(&factor.to_le_bytes()),
                    MXFP4 => field[0] = (factor.to_bits() >> 23) as u8 + 1,
                    BF16 => field[..2].copy_from_slice(&bf16::from_f32(factor).to_le_bytes()),
                    _ => field[..2].copy_from_slice(&f16::from_f32(factor).to_le_bytes()),
                }
            }
        }
        let wide = match blocks {
            0 => Tensor::zeros(dims, DType::F32, &Device::Cpu)?,
            _ => qtensor(dtype, &bytes, dims, &Device::Cpu)?.dequantize(&Device::Cpu)?,
        };
        Ok(Weights {
            dtype,
            bytes,
            wide: wide.to_dtype(DType::F64)?,
            largest: 2. * f64::from(size),
        })
    }

    /// Half of them are -1, 0 and 1, which nothing rounds, so that one wrong weight shows.
    pub fn activations(&mut self, dtype: DType, dims: &[usize]) -> Result<Operand> {
        let kind = self.pick(&[Values::Plain, Values::Units]);
        self.operand(dtype, dims, kind)
    }

    /// Now and then only some experts are chosen, and the others have no rows.
    pub fn expert_ids(&mut self, experts: usize, count: usize) -> Vec<u32> {
        let least = self.pick(&[0, 0, experts / 2]);
        let most = self.pick(&[experts - 1, experts - 1, least]);
        (0..count)
            .map(|_| self.between(least, most) as u32)
            .collect()
    }

    /// Columns and a depth of whole blocks, with at most about `most` weights.
    pub fn columns_and_depth(&mut self, dtype: GgmlDType, most: usize) -> (usize, usize) {
        let blocks = (most / dtype.block_size()).max(1);
        let first = self.size(blocks.min(1100));
        let second = self.size((blocks / first).min(1100));
        let (columns, blocks) = self.pick(&[(first, second), (second, first)]);
        (columns, blocks * dtype.block_size())
    }

    /// The same, where `rows` rows of activations must stay small too. Most depths of the float
    /// types are whole packets, since the others all go to one kernel.
    pub fn product_shape(&mut self, dtype: GgmlDType, most: usize, rows: usize) -> (usize, usize) {
        let (columns, depth) = self.columns_and_depth(dtype, most);
        let unit = dtype.block_size().max(self.pick(&[1, 8, 8, 8]));
        (columns, depth.min(30_000 / rows).next_multiple_of(unit))
    }
}

/// An exact product, and the most that rounding can move each of its elements.
pub struct Expected {
    pub exact: Tensor,
    pub noise: Tensor,
}

impl Expected {
    pub fn check(&self, got: &Tensor, dtype: DType) -> Result<()> {
        within(got, dtype, &self.exact, &self.noise)
    }

    pub fn map(self, f: impl Fn(&Tensor) -> candle_core::Result<Tensor>) -> Result<Self> {
        Ok(Self {
            exact: f(&self.exact)?,
            noise: f(&self.noise)?,
        })
    }
}

impl Weights {
    pub fn on(&self, device: &Device) -> Result<QTensor> {
        qtensor(self.dtype, &self.bytes, self.wide.dims(), device)
    }

    pub fn float_type(&self) -> Option<DType> {
        match self.dtype {
            F32 => Some(DType::F32),
            F16 => Some(DType::F16),
            BF16 => Some(DType::BF16),
            _ => None,
        }
    }

    /// The error of f32 arithmetic on one weight.
    pub fn noise(&self) -> f64 {
        epsilon(DType::F32) * self.largest
    }

    /// For the matrix `x`, in f64. Float weights have their own rounding.
    pub fn product(&self, x: &Tensor, rounding: Rounding) -> Result<Expected> {
        self.product_with(&self.wide, x, rounding)
    }

    /// Row i of `x` meets the expert `chosen[i]`.
    pub fn mixture(&self, x: &Tensor, chosen: &[u32], target: &str) -> Result<Expected> {
        let (experts, columns, _) = self.wide.dims3()?;
        let rounding = match chosen.len() <= 2 * experts {
            true => Rounding::FEW_ROWS,
            false => Rounding::of_tiles(target),
        };
        let zeros = Tensor::zeros((chosen.len(), columns), DType::F64, &Device::Cpu)?;
        let (mut exact, mut noise) = (zeros.clone(), zeros);
        for expert in (0..experts).filter(|&expert| chosen.contains(&(expert as u32))) {
            let rows = (0..chosen.len() as u32).filter(|&i| chosen[i as usize] == expert as u32);
            let rows = Tensor::from_iter(rows, &Device::Cpu)?;
            let x = x.index_select(&rows, 0)?;
            let part = self.product_with(&self.wide.get(expert)?, &x, rounding)?;
            exact = exact.index_add(&rows, &part.exact, 0)?;
            noise = noise.index_add(&rows, &part.noise, 0)?;
        }
        Ok(Expected { exact, noise })
    }

    fn product_with(&self, weights: &Tensor, x: &Tensor, rounding: Rounding) -> Result<Expected> {
        let rounding = self.float_type().map_or(rounding, Rounding::Activations);
        let magnitudes = x.abs()?;
        // For each activation, the error of its term for each unit of the weight.
        let errors = match rounding {
            Rounding::Bytes(run) => half_steps(&magnitudes, run)?,
            Rounding::Both(float) => magnitudes.affine(epsilon(float), 0.)?,
            Rounding::Activations(DType::F16) => {
                magnitudes.affine(epsilon(DType::F16) / 2., LEAST_NORMAL_F16)?
            }
            Rounding::Activations(float) => magnitudes.affine(epsilon(float) / 2., 0.)?,
        };
        let flushed = match rounding {
            Rounding::Both(DType::F16) | Rounding::Activations(DType::F16) => LEAST_NORMAL_F16,
            _ => 0.,
        };
        let of_weights = (magnitudes.sum_keepdim(1)? * (8. * self.noise() + flushed))?;
        let of_activations = errors.matmul(&weights.abs()?.t()?)?;
        Ok(Expected {
            exact: x.matmul(&weights.t()?)?,
            noise: of_activations.broadcast_add(&of_weights)?,
        })
    }
}

/// Zero and the largest of a run fall on a step. The others are at most half a step from one.
fn half_steps(magnitudes: &Tensor, run: usize) -> Result<Tensor> {
    let all = elements::<f64>(magnitudes)?;
    let errors = all.chunks(run).flat_map(|run| {
        let largest = run.iter().copied().fold(0., f64::max);
        let on_step = move |x| x == 0. || x == largest;
        run.iter()
            .map(move |&x| if on_step(x) { 0. } else { largest / 254. })
    });
    Ok(Tensor::from_vec(
        errors.collect(),
        magnitudes.shape(),
        &Device::Cpu,
    )?)
}
