//! The ways in which models spell what happens to attention's scores.

use crate::scene::{check, Scene};
use crate::{agree, device, launches, random, values};
use anyhow::Result;
use candle_core::{DType, Device, Tensor, D};
use candle_nn::ops;
use candle_transformers::utils::build_causal_mask;
use rand::rngs::StdRng;
use rand::SeedableRng;

const KEYS: usize = 21;

/// Queries, keys and values with these leading dimensions.
fn operands(scene: &mut Scene, outer: &[usize], queries: usize) -> Result<[Tensor; 3]> {
    let [q, k, v] =
        [queries, KEYS, KEYS].map(|length| scene.input(&[outer, &[length, 16]].concat()));
    Ok([q?, k?, v?])
}

fn constant(scene: &Scene, value: f32) -> Result<Tensor> {
    Ok(Tensor::new(value, &scene.device)?.to_dtype(scene.held_as(scene.dtype))?)
}

fn weigh(scene: &mut Scene, scores: candle_core::Result<Tensor>, v: &Tensor) -> Result<Tensor> {
    let scores = scene.step(scores)?;
    let weights = scene.step(ops::softmax_last_dim(&scores))?;
    let rows = [
        &v.dims()[..v.rank() - 2],
        &[weights.elem_count() * 16 / v.elem_count(), KEYS],
    ]
    .concat();
    Ok(weights.reshape(rows)?.matmul(v)?)
}

#[test]
fn a_soft_cap_a_mask_of_any_integers_and_a_bias() {
    let pattern = |scene: &mut Scene| {
        let queries = scene.pick(&[1, 18]);
        let [q, k, v] = operands(scene, &[2, 2], queries)?;
        let (bias, fill) = (
            scene.input(&[2, queries, KEYS])?,
            constant(scene, f32::NEG_INFINITY)?,
        );
        let hidden = build_causal_mask(queries, KEYS - queries, &scene.device)?;
        let visible = hidden
            .eq(0u8)?
            .to_dtype(scene.pick(&[DType::U8, DType::U32, DType::I64]))?;
        scene.begin();
        let scores = scene.step(q.matmul(&k.t()?))?;
        let scores = scene.step((scores * 0.25)? / 3.)?;
        let scores = scene.step(scores.tanh()? * 3.)?;
        let everywhere = |x: &Tensor| x.broadcast_as(scores.shape());
        let masked = scene.step(everywhere(&visible)?.where_cond(&scores, &everywhere(&fill)?))?;
        weigh(scene, bias.broadcast_add(&masked), &v)
    };
    check(pattern, 1, 1e-5, 2);
}

#[test]
fn a_fill_that_is_cast_after_its_broadcast_and_scores_in_f32() {
    let pattern = |scene: &mut Scene| {
        let (queries, outer) = (scene.pick(&[1, 18]), scene.dtype);
        let [q, k, v] = operands(scene, &[2, 2], queries)?;
        let hidden = build_causal_mask(queries, KEYS - queries, &scene.device)?;
        let fill = Tensor::new(f32::NEG_INFINITY, &scene.device)?;
        let inner = scene.pick(&[outer, DType::F32]);
        scene.begin();
        let (q, k) = (scene.cast(&q, outer, inner)?, scene.cast(&k, outer, inner)?);
        let scores = scene.step(q.matmul(&k.t()?)? * 0.25)?;
        let fill = fill
            .broadcast_as(scores.shape())?
            .to_dtype(scene.held_as(inner))?;
        let masked = scene.step(
            hidden
                .broadcast_as(scores.shape())?
                .where_cond(&fill, &scores),
        )?;
        let weights = scene.step(ops::softmax_last_dim(&masked))?;
        Ok(scene.cast(&weights, inner, outer)?.matmul(&v)?)
    };
    // The fill's cast.
    check(pattern, 2, 1e-5, 4);
}

#[test]
fn heads_that_are_part_of_the_batch_or_of_the_queries() {
    let pattern = |scene: &mut Scene| {
        let (queries, shares_keys) = (scene.pick(&[1, 5]), scene.pick(&[false, true]));
        let ([q, k, v], shape, of_mask) = match shares_keys {
            true => (
                operands(scene, &[2], 3 * queries)?,
                [2, queries, 3, KEYS],
                [2, queries, 1, KEYS],
            ),
            false => (
                operands(scene, &[6], queries)?,
                [2, 3, queries, KEYS],
                [2, 1, queries, KEYS],
            ),
        };
        let mask = scene.input(&of_mask)?;
        scene.begin();
        let scores = scene.step(q.matmul(&k.t()?)? * 0.25)?;
        weigh(scene, scores.reshape(&shape)?.broadcast_add(&mask), &v)
    };
    check(pattern, 1, 1e-5, 2);
}

#[test]
fn a_bias_by_the_rows_and_by_the_columns_of_an_image() {
    let pattern = |scene: &mut Scene| {
        let queries = scene.pick(&[1, 20]);
        let [q, k, v] = operands(scene, &[3], queries)?;
        let (by_row, by_column) = (
            scene.input(&[3, queries, 3, 1])?,
            scene.input(&[3, queries, 1, 7])?,
        );
        scene.begin();
        let scores = scene
            .step((q * 0.25)?.matmul(&k.t()?))?
            .reshape((3, queries, 3, 7))?;
        let biased = (scores + scene.step(by_row.broadcast_add(&by_column))?)?;
        weigh(scene, biased.reshape((3, queries, KEYS)), &v)
    };
    check(pattern, 1, 1e-5, 2);
}

/// The first query sees no key, and so gets zeros.
#[test]
fn weights_that_are_zeroed_where_the_scores_were_hidden() {
    let pattern = |scene: &mut Scene| {
        let [q, k, v] = operands(scene, &[1, 2], KEYS)?;
        // The first query sees no key.
        let visible = build_causal_mask(KEYS, 0, &scene.device)?
            .t()?
            .contiguous()?;
        let (fill, one) = (constant(scene, -3e4)?, Tensor::new(&[1f32], &scene.device)?);
        scene.begin();
        let scores = scene.step(q.matmul(&k.t()?)? * 0.25)?;
        let everywhere = |x: &Tensor| x.broadcast_as(scores.shape());
        let hidden = everywhere(&visible)?
            .to_dtype(DType::F32)?
            .broadcast_lt(&one)?;
        let masked = scene.step(hidden.where_cond(&everywhere(&fill)?, &scores))?;
        let weights = scene.step(ops::softmax(&masked, D::Minus1))?;
        let zeros = everywhere(&constant(scene, 0.)?)?;
        Ok(hidden.where_cond(&zeros, &weights)?.matmul(&v)?)
    };
    // The mask's cast and its comparison.
    check(pattern, 3, 1e-5, 1);
}

#[test]
fn a_row_whose_weights_are_all_zeroed_is_not_nan() -> Result<()> {
    let [on_gpu, on_cpu] = [device(true), Device::Cpu].map(|device| {
        let x = random(
            &mut StdRng::seed_from_u64(0),
            &[2, 8, 16],
            DType::F32,
            &device,
        )?;
        let hidden = build_causal_mask(8, 0, &device)?
            .t()?
            .eq(0u8)?
            .broadcast_left(2)?;
        let filled = |value: f32, x: Tensor| {
            hidden.where_cond(&Tensor::new(value, &device)?.broadcast_as(x.shape())?, &x)
        };
        let weights = ops::softmax_last_dim(&filled(f32::NEG_INFINITY, x.matmul(&x.t()?)?)?)?;
        let heads = filled(0., weights)?.matmul(&x)?;
        values(&heads)
    });
    let on_gpu = on_gpu?;
    assert_eq!(on_gpu[..16], [0.; 16]);
    agree(&on_gpu, &on_cpu?, 1e-5)
}

#[test]
fn scores_that_are_rounded_to_integers_are_not_attention() -> Result<()> {
    let (rng, device) = (&mut StdRng::seed_from_u64(0), device(true));
    let x = random(rng, &[2, 4, 8], DType::F32, &device)?;
    let attend = |through: DType| -> Result<u64> {
        let before = launches(&device);
        let scores = || x.matmul(&x.t()?)?.to_dtype(through)?.to_dtype(DType::F32);
        let _heads = { ops::softmax_last_dim(&scores()?)?.matmul(&x)? };
        Ok(launches(&device) - before)
    };
    assert_eq!(attend(DType::F32)?, 1);
    assert!(attend(DType::I64)? > 2);
    Ok(device.synchronize()?)
}
