//! Products with stored weights that share a launch with the ops around them.

use crate::scene::{check, check_accuracy, Scene};
use crate::{agree, device, launches, random, values};
use anyhow::Result;
use candle_core::quantized::GgmlDType;
use candle_core::{DType, Device, Module, Tensor};
use rand::{rngs::StdRng, SeedableRng};
use test_support::gpu;
use test_support::judge::epsilon;

const ONE_ROW: [usize; 3] = [1, 1, 256];

/// A norm, three products with a bias on one, then a gated pair, then a product and a residual.
fn layer(scene: &mut Scene, format: Option<GgmlDType>, shape: [usize; 3]) -> Result<Tensor> {
    let width = shape[2];
    let odd = scene.pick(&[1, 7, 40]);
    let (x, gain, bias) = (
        scene.input(&shape)?,
        scene.input(&[width])?,
        scene.input(&[odd])?,
    );
    let layers =
        [odd, 24, 9, width, width, width].map(|columns| scene.layer([columns, width], format));
    let layers = layers.into_iter().collect::<Result<Vec<_>>>()?;
    scene.begin();

    let normed = scene.rms_norm(&x, &gain)?;
    let biased = scene
        .step(layers[0].forward(&normed))?
        .broadcast_add(&bias)?;
    let others = [layers[1].forward(&normed)?, layers[2].forward(&normed)?];
    scene.kept.extend(others.into_iter().chain([biased]));
    let gate = scene.step(layers[3].forward(&x))?;
    let gate = scene.step(gate.silu())?;
    let up = scene.step(layers[4].forward(&x))?;
    let hidden = scene.step(gate * up)?;
    Ok((scene.step(layers[5].forward(&hidden))? + x)?)
}

#[test]
fn one_row_of_floats() {
    check(|scene| layer(scene, None, ONE_ROW), 3, 1e-5, 2);
}

#[test]
fn one_row_of_quantized_weights() {
    use GgmlDType::*;
    let pattern = |scene: &mut Scene| {
        let format = scene.pick(&[Q4_0, Q5_1, Q8_0, Q3K, Q4K, Q6K]);
        // One row is rounded to bytes, with 127 levels up to each block's largest value.
        scene.rounding = 1. / 127.;
        layer(scene, Some(format), ONE_ROW)
    };
    // A rounding of f32 may move one activation by a level, of which there are 127.
    check(pattern, 3, 1e-3, 2);
}

/// On both sides of the tiles' edges.
const SEVERAL_ROWS: [usize; 6] = [2, 7, 16, 17, 32, 35];

/// On gfx90a, halves in a few rows or columns stay apart from the ops after them.
fn most_launches(fused: u64, apart: u64) -> u64 {
    match gpu().as_rocm_device().unwrap().arch() {
        "gfx90a" => apart,
        _ => fused,
    }
}

#[test]
fn several_rows_of_floats() {
    let pattern = |scene: &mut Scene| {
        let (batch, rows) = (scene.pick(&[1, 2]), scene.pick(&SEVERAL_ROWS));
        let width = scene.pick(&[8, 40, 72]);
        layer(scene, None, [batch, rows, width])
    };
    check(pattern, most_launches(4, 10), 1e-5, 3);
}

#[test]
fn several_rows_of_quantized_weights() {
    use GgmlDType::*;
    let pattern = |scene: &mut Scene| {
        let (format, width) =
            scene.pick(&[(Q4_0, 32), (Q5_1, 96), (Q8_0, 160), (Q3K, 256), (Q6K, 256)]);
        let rows = scene.pick(&[9, 32, 35]);
        // The rows and the weights are rounded to f16.
        scene.rounding = scene.rounding.max(epsilon(DType::F16));
        layer(scene, Some(format), [1, rows, width])
    };
    // The norm, and a conversion of the rows for each of the three launches of products.
    check(pattern, 7, 1e-5, 2);
}

/// One matrix holds a gate and its up projection, in either order.
fn gated_halves(scene: &mut Scene, format: Option<GgmlDType>, rows: usize) -> Result<Tensor> {
    let (half, gate_side) = (scene.pick(&[2, 17, 40]), scene.pick(&[0, 1]));
    let (x, term) = (scene.input(&[1, rows, 256])?, scene.input(&[half])?);
    let layer = scene.layer([2 * half, 256], format)?;
    scene.begin();
    let both = scene.step(layer.forward(&x))?;
    let gate = scene.step(both.narrow(2, gate_side * half, half)?.silu())?;
    let hidden = scene.step(both.narrow(2, (1 - gate_side) * half, half)? * gate)?;
    Ok(hidden.broadcast_add(&term)?)
}

#[test]
fn the_halves_of_one_product_of_floats() {
    let pattern = |scene: &mut Scene| {
        let rows = scene.pick(&[1, 3, 16, 35]);
        gated_halves(scene, None, rows)
    };
    check(pattern, most_launches(1, 2), 1e-5, 3);
}

#[test]
fn the_halves_of_one_quantized_product() {
    use GgmlDType::*;
    fn of_rows(scene: &mut Scene, rows: &[usize]) -> Result<Tensor> {
        let (format, rows) = (scene.pick(&[Q5_1, Q8_0, Q3K, Q4K, Q6K]), scene.pick(rows));
        scene.rounding = match rows {
            ..=8 => 1. / 127.,
            _ => scene.rounding.max(epsilon(DType::F16)),
        };
        gated_halves(scene, Some(format), rows)
    }
    check(|scene| of_rows(scene, &[1]), 1, 1e-5, 2);
    check(|scene| of_rows(scene, &[3, 16, 35]), 2, 1e-5, 2);
}

/// On most targets, nearly every thread of a block then finishes a column.
#[test]
fn one_row_through_a_wide_gate() -> Result<()> {
    const HALF: usize = 24_001;
    let (device, rng) = (device(true), &mut StdRng::seed_from_u64(0));
    let x = random(rng, &[1, 32], DType::F32, &device)?;
    let weights = random(rng, &[2 * HALF, 32], DType::F32, &device)?;
    let gated = |x: &Tensor, weights: &Tensor| {
        let both = x.matmul(&weights.t()?)?;
        both.narrow(1, 0, HALF)?.silu()? * both.narrow(1, HALF, HALF)?
    };
    let cpu = &Device::Cpu;
    let wanted = gated(&x.to_device(cpu)?, &weights.to_device(cpu)?)?;
    let before = launches(&device);
    let hidden = gated(&x, &weights)?;
    agree(&values(&hidden)?, &values(&wanted)?, 1e-5)?;
    assert_eq!(launches(&device) - before, 1);
    Ok(())
}

#[test]
fn parts_of_a_product_that_are_not_its_halves() {
    let pattern = |scene: &mut Scene| {
        let rows = scene.pick(&[1, 4]);
        let (columns, dim, length, starts) = scene.pick(&[
            (17, 1, 8, [0, 8]),
            (16, 1, 8, [0, 7]),
            (16, 1, 8, [8, 8]),
            (16, 1, 4, [0, 8]),
            (16, 0, rows, [0, rows]),
        ]);
        let x = scene.input(&[rows * (2 - dim), 64])?;
        let layer = scene.layer([columns, 64], None)?;
        scene.begin();
        let product = scene.step(layer.forward(&x))?;
        let [a, b] = starts.map(|start| product.narrow(dim, start, length));
        Ok((a?.silu()? * b?)?)
    };
    check(pattern, 2, 1e-5, 4);
}

/// Rows that start inside their buffer, by some of the columns of a wider matrix.
fn product_of_parts(
    scene: &mut Scene,
    operand: fn(&mut Scene, &[usize]) -> Result<Tensor>,
) -> Result<Tensor> {
    let (rows, columns) = (scene.pick(&SEVERAL_ROWS), scene.pick(&[1, 15, 32, 33]));
    let depth = scene.pick(&[8, 64, 136, 264, 520, 776]);
    let x = operand(scene, &[rows + 1, depth])?.narrow(0, 1, rows)?;
    let weights = operand(scene, &[columns + 2, depth + 8])?;
    let weights = weights.narrow(0, 1, columns)?.narrow(1, 8, depth)?;
    let term = match scene.pick(&[0, 1, 2, 3]) {
        0 => scene.input(&[1])?,
        1 => scene.input(&[columns])?,
        2 => scene.input(&[rows, 1])?,
        _ => scene
            .input(&[rows, 2 * columns - 1])?
            .narrow(1, columns - 1, columns)?,
    };
    scene.begin();
    let product = scene.step(x.matmul(&weights.t()?))?;
    let scaled = scene.step(product * 0.03125)?;
    Ok(term.broadcast_sub(&scaled)?)
}

/// These sums are odd, and near 96². Halves cannot hold them, and they are far enough from a tie to
/// round alike in any order, even after RDNA3's inexact matrix instructions.
#[test]
fn products_and_their_terms_round_where_the_single_ops_do() {
    fn whole_numbers(scene: &mut Scene, dims: &[usize]) -> Result<Tensor> {
        let halves = random(
            &mut scene.rng,
            &[dims[0], dims[1] - 2],
            DType::F32,
            &Device::Cpu,
        )?;
        let even = ((halves * 2.)?.round()? * 2.)?;
        let last = Tensor::new(&[1f32, 96.], &Device::Cpu)?.broadcast_left(dims[0])?;
        scene.input_of(&Tensor::cat(&[even, last], 1)?.contiguous()?, scene.dtype)
    }
    check(
        |scene| product_of_parts(scene, whole_numbers),
        most_launches(1, 2),
        0.,
        4,
    );
}

/// Halves are summed in f32 too, and then round as the test above shows.
#[test]
fn sums_of_several_rows_are_no_less_accurate() {
    check_accuracy(
        |scene| product_of_parts(scene, Scene::input),
        &[DType::F32],
        12,
    );
}

#[test]
fn one_buffer_in_two_shapes_is_two_inputs() {
    let pattern = |scene: &mut Scene| {
        let (x, gain) = (scene.input(&[1, 64])?, scene.input(&[64])?);
        let (wide, narrow) = (scene.input(&[4, 32])?, scene.input(&[2, 16])?);
        let normed = scene.rms_norm(&x, &gain)?;
        let halves = normed.reshape((2, 32))?.matmul(&wide.t()?)?;
        let quarters = normed.reshape((4, 16))?.matmul(&narrow.t()?)?;
        scene.kept.push(halves);
        Ok(quarters)
    };
    check(pattern, 3, 1e-5, 1);
}

#[test]
fn a_few_rows_or_columns_keep_subnormal_weights() -> Result<()> {
    let device = device(true);
    let filled =
        |value: f32, dims: &[usize]| Tensor::full(value, dims, &device)?.to_dtype(DType::F16);
    for (rows, columns) in [(4, 40), (40, 4), (8, 1800)] {
        let weights = filled(2f32.powi(-16), &[columns, 64])?;
        let layer = candle_nn::Linear::new(weights, Some(filled(0.5, &[columns])?));
        let sums = layer.forward(&filled(1024., &[rows, 64])?)?;
        assert_eq!(values(&sums)?, vec![1.5; rows * columns]);
    }
    Ok(())
}
