//! Random programs of the ops whose fusion changes no bit.

use crate::{agree, device, launches, random, values, FLOATS};
use anyhow::{ensure, Result};
use candle_core::{DType, Device, Tensor};
use candle_nn::{ops, rotary_emb};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use std::thread;
use test_support::{for_all, Case};

const SIDES: [usize; 4] = [1, 6, 8, 16];

/// All its tensors are squares of one size, so that any can meet any other.
struct Program {
    rng: StdRng,
    side: usize,
    device: Device,
    live: Vec<Tensor>,
    seen: Vec<Vec<f64>>,
}

impl Program {
    fn below(&mut self, limit: usize) -> usize {
        self.rng.random_range(0..limit)
    }

    fn dtype(&mut self) -> DType {
        FLOATS[self.below(FLOATS.len())]
    }

    /// Most often the latest tensor, which is then let go, as in an expression.
    fn take(&mut self) -> Result<Tensor> {
        let index = match self.below(3) {
            _ if self.live.len() < 2 => None,
            0 => Some(self.below(self.live.len())),
            _ => Some(self.live.len() - 1),
        };
        let Some(index) = index else {
            let dtype = self.dtype();
            return random(&mut self.rng, &[self.side; 2], dtype, &self.device);
        };
        Ok(match self.below(4) {
            0 => self.live[index].clone(),
            _ => self.live.remove(index),
        })
    }

    fn operand(&mut self) -> Result<Tensor> {
        let (x, at) = (self.take()?, self.below(self.side));
        Ok(match self.below(12) {
            0 => x.t()?,
            1 => x.narrow(0, at, 1)?.broadcast_as(x.shape())?,
            2 => x.narrow(1, at, 1)?.broadcast_as(x.shape())?,
            _ => x,
        })
    }

    fn like(&mut self, x: &Tensor) -> Result<Tensor> {
        Ok(self.operand()?.to_dtype(x.dtype())?)
    }

    fn unary(&mut self, x: &Tensor) -> candle_core::Result<Tensor> {
        let ops = [
            Tensor::abs,
            Tensor::exp,
            Tensor::gelu,
            Tensor::gelu_erf,
            Tensor::neg,
            Tensor::recip,
            Tensor::relu,
            Tensor::silu,
            Tensor::sqr,
            Tensor::tanh,
            Tensor::sin,
            ops::sigmoid,
            Tensor::force_contiguous,
            |x: &Tensor| x.abs()?.sqrt(),
            |x: &Tensor| x.affine(0.3, -0.7),
        ];
        ops[self.below(ops.len())](x)
    }

    fn binary(&mut self, x: &Tensor) -> Result<Tensor> {
        let ops: [fn(&Tensor, &Tensor) -> _; 6] = [
            Tensor::add,
            Tensor::sub,
            Tensor::mul,
            Tensor::div,
            |x, y| x.minimum(y),
            |x, y| x.maximum(y),
        ];
        let (op, y) = (ops[self.below(ops.len())], self.like(x)?);
        Ok(if self.rng.random() {
            op(x, &y)?
        } else {
            op(&y, x)?
        })
    }

    fn joined(&mut self, x: &Tensor) -> Result<Tensor> {
        let (dim, start) = (self.below(2), self.below(self.side + 1));
        let whole = Tensor::cat(&[x, &self.like(x)?], dim)?;
        Ok(whole.narrow(dim, start, self.side)?)
    }

    fn turned(&mut self, x: &Tensor) -> Result<Tensor> {
        let side = self.side;
        let table = self.like(x)?.narrow(1, 0, side / 2)?.contiguous()?;
        let rope = [rotary_emb::rope, rotary_emb::rope_i][self.below(2)];
        let heads = x.contiguous()?.reshape((1, 1, side, side))?;
        Ok(rope(&heads, &table, &table)?.reshape((side, side))?)
    }

    /// Through a tensor that others may share, and that earlier ops may not have read yet.
    fn overwrite(&mut self, x: &Tensor) -> Result<()> {
        let Some(last) = self.live.len().checked_sub(1) else {
            return Ok(());
        };
        let (index, dim, at) = (self.below(last + 1), self.below(2), self.below(self.side));
        let target = self.live[index].clone();
        let source = x.to_dtype(target.dtype())?.neg()?;
        match self.below(4) {
            _ if !target.is_contiguous() => target.narrow(dim, at, 1)?.one_set()?,
            0 => target.slice_set(&source, dim, 0)?,
            1 => {
                let ids = Tensor::full(at as u32, source.shape(), &self.device)?.contiguous()?;
                target.scatter_add_set(&ids, &source, dim)?;
            }
            _ => target.slice_set(&source.narrow(dim, 0, 1)?.contiguous()?, dim, at)?,
        }
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        let x = self.operand()?;
        let result = match self.below(40) {
            0..10 => self.unary(&x)?,
            10..20 => self.binary(&x)?,
            20..23 => x.to_dtype(self.dtype())?,
            23..26 => self.joined(&x)?,
            26..29 if self.side > 1 => self.turned(&x)?,
            29..33 => return self.overwrite(&x),
            33 => x.broadcast_sub(&x.sum_keepdim(0)?)?,
            34 if self.below(8) == 0 => {
                self.seen.push(values(&x)?);
                x
            }
            35 if self.below(4) == 0 => {
                let elsewhere = || (0..3).try_for_each(|_| self.step());
                thread::scope(|scope| scope.spawn(elsewhere).join()).unwrap()?;
                x
            }
            _ => {
                self.live.push(x.clone());
                x
            }
        };
        self.live.push(result);
        Ok(())
    }
}

/// All that the program saw, and at its end all that it holds.
fn run(seed: u64, side: usize, steps: usize, shared: &Tensor) -> Result<Vec<Vec<f64>>> {
    let mut program = Program {
        rng: StdRng::seed_from_u64(seed),
        side,
        device: shared.device().clone(),
        live: vec![shared.neg()?],
        seen: Vec::new(),
    };
    (0..steps).try_for_each(|_| program.step())?;
    let held = program.live.iter().map(values);
    program.seen.into_iter().map(Ok).chain(held).collect()
}

/// Runs `threads` programs at once on one device, with fusion and without.
fn compare(case: &mut Case, side: usize, threads: usize, steps: usize) -> Result<()> {
    let seed: u64 = case.rng.random::<u32>().into();
    let [fused, eager] = [true, false].map(|fuses| -> Result<_> {
        let device = device(fuses);
        let shared = random(
            &mut StdRng::seed_from_u64(seed),
            &[side; 2],
            DType::F32,
            &device,
        )?
        .exp()?;
        let seen = thread::scope(|scope| {
            let shared = &shared;
            let start = |index| scope.spawn(move || run(seed + index as u64, side, steps, shared));
            let workers: Vec<_> = (0..threads).map(start).collect();
            workers
                .into_iter()
                .map(|worker| worker.join().unwrap())
                .collect::<Result<Vec<_>>>()
        })?;
        Ok((seen.concat(), launches(&device)))
    });
    let ((fused, fewer), (eager, more)) = (fused?, eager?);
    ensure!(fused.len() == eager.len(), "the programs differ");
    ensure!(fewer < more, "nothing was fused");
    fused
        .iter()
        .zip(&eager)
        .try_for_each(|(fused, eager)| agree(fused, eager, 0.))
}

#[test]
fn programs_give_the_same_bits() {
    for_all(&SIDES, 4, |case, side| compare(case, side, 1, 250));
}

#[test]
fn threads_that_share_a_device_give_the_same_bits() {
    for_all(&[8], 2, |case, side| compare(case, side, 3, 150));
}
