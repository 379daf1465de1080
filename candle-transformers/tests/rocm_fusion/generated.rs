//! Generated kernels give the bits of the ordinary ones that serve before them, in fewer launches.

use crate::{agree, device, launches, random, values, FLOATS};
use anyhow::{ensure, Result};
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::rocm_backend::Compilation;
use candle_core::{DType, Device, Module, Tensor, D};
use candle_nn::{ops, rotary_emb, LayerNorm};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use test_support::{for_all, Case};

/// What a run shows, and the launches that it took after its inputs were made.
type Outcome = (Vec<Tensor>, u64);

fn bits(tensor: &Tensor) -> Result<Vec<Option<u64>>> {
    let of = |value: f64| (!value.is_nan()).then_some(value.to_bits());
    Ok(values(tensor)?.into_iter().map(of).collect())
}

/// Gives the launches with ordinary kernels and with generated ones.
fn same_bits(seed: u64, run: impl Fn(&mut StdRng, &Device) -> Result<Outcome>) -> Result<[u64; 2]> {
    let [ordinary, generated] = [Compilation::Off, Compilation::AtOnce].map(|when| {
        let device = device(true);
        device.as_rocm_device()?.set_compilation(when);
        let (seen, earlier) = run(&mut StdRng::seed_from_u64(seed), &device)?;
        let count = launches(&device) - earlier;
        anyhow::Ok((seen.iter().map(bits).collect::<Result<Vec<_>>>()?, count))
    });
    let (ordinary, generated) = (ordinary?, generated?);
    for (number, (a, b)) in ordinary.0.iter().zip(&generated.0).enumerate() {
        let first = a.iter().zip(b).position(|(a, b)| a != b);
        ensure!(first.is_none(), "result {number} differs at {first:?}");
    }
    Ok([ordinary.1, generated.1])
}

struct Graph<'a> {
    rng: &'a mut StdRng,
    /// All are (rows, columns).
    live: Vec<Tensor>,
    weights: Tensor,
    kept: Vec<Tensor>,
}

impl Graph<'_> {
    fn below(&mut self, limit: usize) -> usize {
        self.rng.random_range(0..limit)
    }

    fn other(&mut self, dtype: DType) -> Result<Tensor> {
        let at = self.below(self.live.len());
        Ok(self.live[at].to_dtype(dtype)?)
    }

    fn on_floats(&mut self, x: &Tensor) -> Result<Tensor> {
        let ((rows, columns), dtype) = (x.dims2()?, x.dtype());
        let (weights, half) = (self.weights.to_dtype(dtype)?, columns / 2);
        Ok(match self.below(10) {
            0 => ops::softmax_last_dim(&x.contiguous()?)?,
            1 => ops::rms_norm(&x.contiguous()?, &weights, 1e-3)?,
            2 => ops::layer_norm(&x.contiguous()?, &weights, &weights.neg()?, 1e-3)?,
            3 => x.broadcast_mul(&(weights + 1.)?)?,
            4 => Tensor::cat(
                &[
                    x.narrow(1, half, columns - half)?.neg()?,
                    x.narrow(1, 0, half)?,
                ],
                1,
            )?,
            5 if columns % 2 == 0 => {
                let table = weights.narrow(0, 0, half)?.unsqueeze(0)?;
                let rope = [rotary_emb::rope, rotary_emb::rope_i][self.below(2)];
                let heads = x.reshape((1, rows, 1, columns))?.contiguous()?;
                rope(&heads, &table.cos()?, &table.sin()?)?.reshape(x.shape())?
            }
            _ => {
                let all = [
                    Tensor::silu,
                    Tensor::gelu,
                    Tensor::sin,
                    Tensor::tanh,
                    Tensor::floor,
                ];
                all[self.below(all.len())](x)?
            }
        })
    }

    fn step(&mut self) -> Result<()> {
        let x = self.live[self.live.len() - 1].clone();
        let (dtype, is_float) = (x.dtype(), x.dtype().is_float());
        let result = match self.below(16) {
            0 | 1 => {
                use DType::*;
                x.to_dtype(
                    [U8, U32, I16, I32, I64, F8E4M3, F64, F16, BF16, F32, F32][self.below(11)],
                )?
            }
            2 => (x.lt(&self.other(dtype)?)?).where_cond(&self.other(dtype)?, &x.zeros_like()?)?,
            3 => x.broadcast_sub(&x.sum_keepdim(1)?)?,
            4 => x.broadcast_add(&x.max_keepdim(1)?)?,
            5 => x.broadcast_add(&x.argmin_keepdim(1)?.to_dtype(dtype)?)?,
            6 => x.contiguous()?.sort_last_dim(self.rng.random())?.0,
            7 => (x * self.other(dtype)?)?,
            8 => x.maximum(&self.other(dtype)?)?.affine(2., 1.)?,
            9 => {
                self.kept.push(x.min_keepdim(1)?);
                x.narrow(0, 0, 1)?.abs()?.broadcast_add(&x)?
            }
            _ if is_float && !matches!(dtype, DType::F8E4M3) => self.on_floats(&x)?,
            _ => (x.to_dtype(DType::F32)? + self.other(DType::F32)?)?,
        };
        if self.below(5) == 0 {
            self.kept.push(result.clone());
        }
        self.live.push(result);
        Ok(())
    }
}

#[test]
fn random_graphs() {
    let shapes = [
        [1, 16],
        [3, 6],
        [5, 7],
        [70, 24],
        [2, 300],
        [2, 1104],
        [4, 1],
    ];
    for_all(&shapes, 2, |case, shape @ [_, columns]| {
        let counts = same_bits(case.rng.random(), |rng, device| {
            let dtype = FLOATS[rng.random_range(0..FLOATS.len())];
            let (x, y) = (
                random(rng, &shape, dtype, device)?,
                random(rng, &[columns, shape[0]], dtype, device)?,
            );
            let (weights, earlier) = (random(rng, &[columns], dtype, device)?, launches(device));
            let mut graph = Graph {
                rng,
                live: vec![y.t()?, x],
                weights,
                kept: Vec::new(),
            };
            (0..8).try_for_each(|_| graph.step())?;
            graph.kept.extend(graph.live.pop());
            Ok((graph.kept, earlier))
        })?;
        ensure!(counts[1] < counts[0], "{counts:?} launches");
        Ok(())
    });
}

#[test]
fn several_outputs_where_and_a_reduction_are_one_launch() -> Result<()> {
    let run = |rng: &mut StdRng, device: &Device| {
        let x = random(rng, &[9, 520], DType::F32, device)?;
        let earlier = launches(device);
        let is_large = x.abs()?.gt(&x.sqr()?)?;
        let clipped = is_large.where_cond(&x.exp()?, &x.ones_like()?)?;
        let shares = clipped.broadcast_div(&clipped.sum_keepdim(1)?)?;
        let levels = (&shares * 5e3)?.to_dtype(DType::I64)?;
        Ok((vec![shares, is_large, levels], earlier))
    };
    assert_eq!(same_bits(0, run)?[1], 1);
    let [on_gpu, on_cpu] = [device(true), Device::Cpu]
        .map(|device| values(&run(&mut StdRng::seed_from_u64(0), &device)?.0[0]));
    agree(&on_gpu?, &on_cpu?, 1e-6)
}

#[test]
fn routing_is_one_launch() -> Result<()> {
    for tokens in [1, 5] {
        let run = |rng: &mut StdRng, device: &Device| {
            // Rounded to bf16, many are equal.
            let logits =
                (random(rng, &[tokens, 60], DType::BF16, device)?.to_dtype(DType::F32)? * 8.)?
                    .round()?;
            let earlier = launches(device);
            let shares = ops::softmax_last_dim(&logits)?;
            let ids = shares
                .arg_sort_last_dim(false)?
                .narrow(1, 0, 6)?
                .contiguous()?;
            let weights = shares.gather(&ids, 1)?;
            Ok((
                vec![weights.broadcast_div(&weights.sum_keepdim(1)?)?, ids],
                earlier,
            ))
        };
        assert_eq!(same_bits(1, run)?[1], 1);
    }
    Ok(())
}

/// A residual and a layer norm, then a query and a value of two formats with a `where` on one.
fn around_linears(
    case: &mut Case,
    (rows, formats, expected): (usize, Option<[GgmlDType; 2]>, u64),
) -> Result<()> {
    let dtype = case.pick(&FLOATS);
    let counts = same_bits(case.rng.random(), |rng, device| {
        let mut layer = |at: usize, columns: usize| -> Result<_> {
            let weights = (random(rng, &[columns, 256], dtype, device)? / 8.)?;
            Ok(match formats {
                Some(formats) => QMatMul::from_qtensor(QTensor::quantize(&weights, formats[at])?)?,
                None => QMatMul::Tensor(weights),
            })
        };
        let layers = [layer(0, 45)?, layer(1, 18)?];
        let [x, y] = [(); 2].map(|()| random(rng, &[rows, 256], dtype, device));
        let norm = LayerNorm::new_no_bias(random(rng, &[256], dtype, device)?, 1e-5);
        let (x, y, earlier) = (x?, y?, launches(device));

        let sum = (x + y)?;
        let normed = norm.forward(&sum)?;
        let (q, v) = (layers[0].forward(&normed)?, layers[1].forward(&normed)?);
        let is_positive = q.gt(&q.neg()?)?;
        Ok((
            vec![sum, v, is_positive.where_cond(&q.sin()?, &q)?, is_positive],
            earlier,
        ))
    })?;
    ensure!(counts[1] == expected, "{counts:?} launches");
    Ok(())
}

#[test]
fn a_prologue_and_a_tail_share_the_launch_of_linear_layers() {
    use GgmlDType::*;
    let cases = [
        (1, None, 1),
        (1, Some([Q4K, Q6K]), 1),
        (3, Some([Q4_0, Q8_0]), 2),
        (20, Some([Q5K; 2]), 2),
        (12, None, 2),
    ];
    for_all(&cases, 1, around_linears);
}

#[test]
fn rotate_half_on_two_sets_of_heads_is_one_launch() -> Result<()> {
    let counts = same_bits(2, |rng, device| {
        let [q, k] = [8, 2].map(|heads| random(rng, &[3, heads, 1, 32], DType::F16, device));
        let (angles, earlier) = (random(rng, &[1, 8], DType::F32, device)?, launches(device));
        let angles = Tensor::cat(&[&angles, &angles], 1)?;
        let (cos, sin) = (
            angles.cos()?.to_dtype(DType::F16)?,
            angles.sin()?.to_dtype(DType::F16)?,
        );
        let turn = |x: Tensor| {
            let [low, high, rest] =
                [(0, 8), (8, 8), (16, 16)].map(|(at, size)| x.narrow(D::Minus1, at, size));
            let swapped = Tensor::cat(&[high?.neg()?, low?], D::Minus1)?;
            let turned = (x.narrow(D::Minus1, 0, 16)?.broadcast_mul(&cos)?
                + swapped.broadcast_mul(&sin)?)?;
            Tensor::cat(&[turned, rest?], D::Minus1)
        };
        Ok((vec![turn(q?)?, turn(k?)?], earlier))
    })?;
    assert_eq!(counts[1], 1);
    Ok(())
}

#[test]
fn a_long_chain_of_comparisons_and_a_long_row_are_planned_quickly() -> Result<()> {
    let device = device(true);
    let mut bits = Tensor::from_iter((0..65).map(|at| u8::from(at == 0)), &device)?;
    for length in (1..65).rev() {
        bits = bits.narrow(0, 1, length)?.ne(&bits.narrow(0, 0, length)?)?;
    }
    let [yes, no] = [7f32, 9.].map(|value| Tensor::new(&[value], &device));
    assert_eq!(bits.where_cond(&yes?, &no?)?.to_vec1::<f32>()?, [7.]);

    let long = Tensor::new(5u8, &device)?.broadcast_as(1 << 29)?;
    let order = Tensor::new(&[3f32, 1., 2., 0.], &device)?.arg_sort_last_dim(true)?;
    assert_eq!(long.index_select(&order, 0)?.to_vec1::<u8>()?, [5; 4]);
    Ok(())
}

#[test]
fn a_product_that_overwrites_what_its_prologue_made_comes_last() -> Result<()> {
    same_bits(0, |rng, device| {
        let x = random(rng, &[1, 256], DType::F32, device)?;
        let weights = random(rng, &[256, 256], DType::F32, device)?;
        let earlier = launches(device);
        let sum = (&x + &x)?;
        let (target, input) = ((&sum * 2.)?, sum.tanh()?);
        target.slice_set(&input.matmul(&weights.t()?)?, 1, 0)?;
        Ok((vec![target], earlier))
    })
    .map(drop)
}
