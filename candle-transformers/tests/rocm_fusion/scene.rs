//! Plays a pattern of ops: undisturbed, it takes few launches. With its inputs overwritten or its
//! intermediates kept at random, it still gives what the single ops give.

use crate::harness::judge::epsilon;
use crate::harness::{for_all, pairs, Case};
use crate::{agree, device, launches, random, values, FLOATS};
use anyhow::{ensure, Result};
use candle_core::{DType, Device, Tensor, D};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

pub struct Scene {
    pub rng: StdRng,
    pub device: Device,
    pub dtype: DType,
    is_disturbed: bool,
    pub inputs: Vec<Tensor>,
    pub kept: Vec<Tensor>,
    /// Launches before the pattern began.
    earlier: u64,
}

impl Scene {
    pub fn input(&mut self, dims: &[usize]) -> Result<Tensor> {
        // Through the type under test, so that the f64 reference has the same inputs.
        let (dtype, device) = (self.dtype, &self.device);
        let input = random(&mut self.rng, dims, dtype, device)?;
        let input = if device.is_cpu() {
            input.to_dtype(DType::F64)?
        } else {
            input
        };
        self.inputs.push(input.clone());
        Ok(input)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())]
    }

    pub fn begin(&mut self) {
        if self.device.is_rocm() {
            self.earlier = launches(&self.device);
        }
    }

    /// Every intermediate passes through here.
    pub fn step(&mut self, result: candle_core::Result<Tensor>) -> Result<Tensor> {
        let result = result?;
        match self.rng.random_range(0..12) {
            _ if !self.is_disturbed => {}
            0 => self.kept.push(result.clone()),
            1 => self.device.as_rocm_device()?.flush()?,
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
fn play(
    pattern: Pattern,
    seed: u64,
    dtype: DType,
    device: Device,
    is_disturbed: bool,
) -> Result<(Vec<Vec<f64>>, u64)> {
    let rng = StdRng::seed_from_u64(seed);
    let (inputs, kept) = Default::default();
    let mut scene = Scene {
        rng,
        device,
        dtype,
        is_disturbed,
        inputs,
        kept,
        earlier: 0,
    };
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

/// `noise` is how far apart two right results may be in f32, for a largest value of one.
pub fn check(pattern: Pattern, most_launches: u64, noise: f64, cases: u64) {
    let check = |case: &mut Case, (dtype, is_disturbed)| {
        let seed = case.rng.random();
        let (fused, launches) = play(pattern, seed, dtype, device(true), is_disturbed)?;
        let (eager, _) = play(pattern, seed, dtype, device(false), is_disturbed)?;
        ensure!(
            is_disturbed || launches <= most_launches,
            "{launches} launches"
        );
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
        let result =
            |device| Ok::<_, anyhow::Error>(play(pattern, seed, dtype, device, false)?.0.remove(0));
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
