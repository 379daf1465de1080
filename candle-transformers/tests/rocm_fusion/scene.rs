//! Plays a pattern of ops: undisturbed, it takes few launches. With its inputs overwritten or its
//! intermediates kept at random, it still gives what the CPU gives, and what the single ops give.

use crate::reference::{Reference, Seen};
use crate::{agree, device, launches, random, values, FLOATS};
use anyhow::{ensure, Context, Result};
use candle_core::quantized::ggml_file::qtensor_from_ggml;
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Device, Tensor, D};
use candle_nn::ops;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use std::cell::RefCell;
use std::collections::HashMap;
use test_support::judge::epsilon;
use test_support::{for_all, pairs, Case};

/// The error of a long sum, or of a fast `exp`, in f32: a few roundings.
const F32_ERROR: f64 = 4. * f32::EPSILON as f64;

pub struct Scene {
    pub rng: StdRng,
    pub device: Device,
    /// The type under test. The CPU holds the same values in f64.
    pub dtype: DType,
    is_disturbed: bool,
    /// On the CPU, for the reference's bounds.
    shaking: Option<StdRng>,
    /// The relative error that each step may add.
    pub rounding: f64,
    pub inputs: Vec<Tensor>,
    pub kept: Vec<Tensor>,
    /// Launches before the pattern began.
    earlier: u64,
}

impl Scene {
    fn new(seed: u64, dtype: DType, device: Device, is_disturbed: bool) -> Self {
        Self {
            rng: StdRng::seed_from_u64(seed),
            device,
            dtype,
            is_disturbed,
            shaking: None,
            rounding: F32_ERROR.max(epsilon(dtype) / 2.),
            inputs: Vec::new(),
            kept: Vec::new(),
            earlier: 0,
        }
    }

    pub fn input(&mut self, dims: &[usize]) -> Result<Tensor> {
        let values = random(&mut self.rng, dims, DType::F32, &Device::Cpu)?;
        let input = self.input_of(&values, self.dtype)?;
        self.shake(&input)?;
        Ok(input)
    }

    /// Rounded to `dtype` on every device, so that all have the same inputs.
    pub fn input_of(&mut self, values: &Tensor, dtype: DType) -> Result<Tensor> {
        let rounded = values.to_dtype(dtype)?.to_dtype(self.held_as(dtype))?;
        let input = rounded.copy()?.to_device(&self.device)?;
        self.inputs.push(input.clone());
        Ok(input)
    }

    /// The CPU multiplies by the values that the quantized weights stand for.
    pub fn layer(&mut self, dims: [usize; 2], format: Option<GgmlDType>) -> Result<QMatMul> {
        thread_local! {
            /// Drawing and quantizing them again for each play would take most of the time.
            static DRAWN: RefCell<HashMap<u64, (Tensor, Option<QTensor>)>> = RefCell::default();
        }
        let seed = self.rng.random();
        let draw = || {
            let weights = (random(
                &mut StdRng::seed_from_u64(seed),
                &dims,
                DType::F32,
                &Device::Cpu,
            )? / 16.)?;
            let quantized = format.map(|format| QTensor::quantize(&weights, format));
            anyhow::Ok((weights, quantized.transpose()?))
        };
        DRAWN.with_borrow_mut(
            |drawn| match drawn.entry(seed).or_insert_with(|| draw().unwrap()) {
                (weights, None) => Ok(QMatMul::Tensor(self.input_of(weights, self.dtype)?)),
                (_, Some(blocks)) if self.device.is_cpu() => Ok(QMatMul::Tensor(
                    blocks.dequantize(&Device::Cpu)?.to_dtype(DType::F64)?,
                )),
                (_, Some(blocks)) => {
                    let (format, bytes) = (blocks.dtype(), blocks.data()?);
                    Ok(QMatMul::from_qtensor(qtensor_from_ggml(
                        format,
                        &bytes,
                        dims.into(),
                        &self.device,
                    )?)?)
                }
            },
        )
    }

    pub fn held_as(&self, dtype: DType) -> DType {
        match self.device {
            Device::Cpu => DType::F64,
            _ => dtype,
        }
    }

    /// On the CPU too, the result shares the input's memory only if the two types are the same.
    pub fn cast(&mut self, x: &Tensor, from: DType, to: DType) -> Result<Tensor> {
        self.step(match self.device.is_cpu() && from != to {
            true => x.force_contiguous(),
            false => x.to_dtype(self.held_as(to)),
        })
    }

    /// The CPU has no f64 form of the single op.
    pub fn rms_norm(&mut self, x: &Tensor, gain: &Tensor) -> Result<Tensor> {
        self.step(match self.device {
            Device::Cpu => ops::rms_norm_slow(x, gain, 1e-5),
            _ => ops::rms_norm(x, gain, 1e-5),
        })
    }

    /// In place, so that views of it stay views of it.
    pub fn shake(&mut self, x: &Tensor) -> Result<()> {
        let Some(rng) = self.shaking.as_mut().filter(|_| x.is_contiguous()) else {
            return Ok(());
        };
        let mut shaken = values(x)?;
        for value in &mut shaken {
            *value *= 1.
                + if rng.random() {
                    self.rounding
                } else {
                    -self.rounding
                };
        }
        Ok(x.slice_set(&Tensor::from_vec(shaken, x.shape(), x.device())?, 0, 0)?)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())]
    }

    pub fn begin(&mut self) {
        self.earlier = launches(&self.device);
    }

    /// Every intermediate passes through here.
    pub fn step(&mut self, result: candle_core::Result<Tensor>) -> Result<Tensor> {
        let result = result?;
        self.shake(&result)?;
        match self.rng.random_range(0..12) {
            _ if !self.is_disturbed => {}
            0 => self.kept.push(result.clone()),
            1 if self.device.is_rocm() => self.device.as_rocm_device()?.flush()?,
            2 => result.narrow(D::Minus1, 0, 1)?.zero_set()?,
            3 | 4 => {
                let input = &self.inputs[self.rng.random_range(0..self.inputs.len())];
                input.narrow(D::Minus1, 0, 1)?.one_set()?;
            }
            _ => {}
        }
        Ok(result)
    }
}

pub type Pattern = fn(&mut Scene) -> Result<Tensor>;

/// The result and all that was kept, and the launches.
fn play(pattern: Pattern, mut scene: Scene) -> Result<(Seen, u64)> {
    let result = pattern(&mut scene)?;
    let seen = [&result]
        .into_iter()
        .chain(&scene.kept)
        .map(values)
        .collect::<Result<_>>()?;
    let earlier = scene.earlier;
    scene.begin();
    Ok((seen, scene.earlier - earlier))
}

/// `noise` is how far the fused and the single ops may be apart in f32, for a largest value of one.
/// With none, they must give the same bits.
pub fn check(pattern: Pattern, most_launches: u64, noise: f64, cases: u64) {
    let check = |case: &mut Case, (dtype, is_disturbed)| {
        let seed = case.rng.random();
        let on = |device| Scene::new(seed, dtype, device, is_disturbed);
        let (fused, launches) = play(pattern, on(device(true)))?;
        let (eager, _) = play(pattern, on(device(false)))?;
        ensure!(
            is_disturbed || launches <= most_launches,
            "{launches} launches"
        );
        let reference = Reference::of(|shaking| {
            let shaking = shaking.map(StdRng::seed_from_u64);
            Ok(play(
                pattern,
                Scene {
                    shaking,
                    ..on(Device::Cpu)
                },
            )?
            .0)
        })?;
        reference.judge(&fused, dtype).context("fused")?;
        reference.judge(&eager, dtype).context("not fused")?;
        let tolerance = if noise == 0. {
            0.
        } else {
            noise + 4. * epsilon(dtype)
        };
        fused
            .iter()
            .zip(&eager)
            .try_for_each(|(fused, eager)| agree(fused, eager, tolerance))
    };
    for_all(&pairs(&FLOATS, &[false, true, true]), cases, check);
}

/// Fused, the result is as close to the CPU's in f64 as the single ops' is.
pub fn check_accuracy(pattern: Pattern, dtypes: &[DType], cases: u64) {
    for_all(dtypes, cases, |case, dtype| {
        let seed = case.rng.random();
        let result = |device| {
            Ok::<_, anyhow::Error>(
                play(pattern, Scene::new(seed, dtype, device, false))?
                    .0
                    .remove(0),
            )
        };
        let exact = result(Device::Cpu)?;
        let error = |got: Vec<f64>| {
            let squares = got.iter().zip(&exact).map(|(a, b)| (a - b).powi(2));
            (squares.sum::<f64>() / exact.len() as f64).sqrt()
        };
        let (fused, eager) = (error(result(device(true))?), error(result(device(false))?));
        // Sums in another order differ by roundings of f32.
        ensure!(
            fused <= eager + 2. * epsilon(DType::F32),
            "{fused} against {eager}"
        );
        Ok(())
    });
}
