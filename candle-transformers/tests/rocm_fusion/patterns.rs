//! Each rule's pattern.

use crate::scene::{check, check_accuracy, Scene};
use crate::{random, FLOATS};
use anyhow::Result;
use candle_core::{DType, Device, Module, Tensor, D};
use candle_nn::{ops, rotary_emb, GroupNorm, LayerNorm};
use candle_transformers::utils::{build_additive_causal_mask, build_causal_mask, repeat_kv};
use rand::Rng;

fn attend(scene: &mut Scene) -> Result<Tensor> {
    let (batch, group, size) = (
        scene.pick(&[1, 2]),
        scene.pick(&[1, 2, 3]),
        scene.pick(&[8, 40]),
    );
    let (queries, earlier) = (scene.pick(&[1, 5, 17]), scene.pick(&[1, 30]));
    let q = scene.input(&[batch, queries, 2 * group, size])?;
    let [k, v] = [(); 2].map(|()| scene.input(&[batch, 2, earlier + queries, size]));
    let (outer, device) = (scene.dtype, scene.device.clone());
    let inner = if scene.rng.random() {
        DType::F32
    } else {
        outer
    };
    let hidden = build_causal_mask(queries, earlier, &device)?;
    let addend = build_additive_causal_mask(queries, earlier, None, &device, scene.held_as(inner))?;
    let lowest = Tensor::new(f32::NEG_INFINITY, &device)?.to_dtype(scene.held_as(inner))?;
    scene.begin();

    let by_cat = scene.rng.random();
    let mut repeated =
        |x: Tensor| {
            let (batch, heads, keys, size) = x.dims4()?;
            let x =
                scene.step(match by_cat {
                    true => repeat_kv(x, group),
                    false => (x.unsqueeze(2)?.expand((batch, heads, group, keys, size))?)
                        .reshape((batch, heads * group, keys, size)),
                })?;
            scene.cast(&x, outer, inner)
        };
    let (k, v) = (repeated(k?)?, repeated(v?)?);
    let q = scene.step(q.transpose(1, 2)?.contiguous())?;
    let q = scene.cast(&q, outer, inner)?;
    let scores = scene.step(q.matmul(&k.t()?))?;
    let scores = scene.step(scores / (size as f64).sqrt())?;
    let everywhere = |x: &Tensor| x.broadcast_as(scores.shape());
    let masked = match scene.pick(&[0, 1, 2]) {
        0 => everywhere(&hidden)?.where_cond(&everywhere(&lowest)?, &scores),
        1 => scores.broadcast_add(&addend),
        _ => Ok(scores.clone()),
    };
    let masked = scene.step(masked)?;
    let weights = match scene.rng.random() {
        true => scene.step(ops::softmax_last_dim(&masked))?,
        false => scene.step(ops::softmax(&masked, D::Minus1))?,
    };
    let heads = scene.step(weights.matmul(&v))?;
    let heads = scene.cast(&heads, inner, outer)?;
    Ok(heads.transpose(1, 2)?.contiguous()?)
}

#[test]
fn attention() {
    check(attend, 1, 1e-5, 4);
}

#[test]
fn attention_is_no_less_accurate() {
    check_accuracy(attend, &FLOATS, 6);
}

#[test]
fn attention_gives_nan_where_the_single_ops_do() {
    let spoiled = |scene: &mut Scene| {
        let [q, k, v] = [(); 3].map(|()| scene.input(&[1, 2, 5, 8]));
        let (q, k, v, mask) = (q?, k?, v?, scene.input(&[5, 5])?);
        let dtype = q.dtype();
        let set = |x: &Tensor, value: f32| {
            let value = Tensor::new(&[value], x.device())?.to_dtype(dtype)?;
            x.flatten_all()?.slice_set(&value, 0, 0)
        };
        // The first query sees no key, and no query sees the first key.
        for at in 0..5 {
            set(&mask.get(at)?, f32::NEG_INFINITY)?;
            set(&mask.get(0)?.narrow(0, at, 1)?, f32::NEG_INFINITY)?;
        }
        let (operand, value) = (
            scene.pick(&[&q, &k, &v]),
            scene.pick(&[f32::NAN, f32::INFINITY]),
        );
        set(operand, value)?;
        scene.begin();
        let scores = q.matmul(&k.t()?)?.broadcast_add(&mask)?;
        scene.shake(&scores)?;
        Ok(ops::softmax_last_dim(&scores)?.matmul(&v)?)
    };
    check(spoiled, 1, 1e-5, 2);
}

#[test]
fn spelled_softmax() {
    let softmax = |scene: &mut Scene| {
        let length = scene.pick(&[2, 33, 64]);
        let x = scene.input(&[3, length])?;
        let max = scene.step(x.max_keepdim(1))?;
        let shifted = scene.step(x.broadcast_sub(&max))?;
        let powers = scene.step(shifted.exp())?;
        let sum = scene.step(powers.sum_keepdim(1))?;
        Ok(powers.broadcast_div(&sum)?)
    };
    check(softmax, 1, 1e-6, 3);
}

#[test]
fn a_softmax_of_columns_is_not_one_of_rows() {
    check(
        |scene| Ok(ops::softmax(&scene.input(&[8, 8])?, 0)?),
        4,
        0.,
        1,
    );
}

#[test]
fn spelled_norms() {
    let norm = |scene: &mut Scene| {
        let (x, gain, bias) = (
            scene.input(&[2, 6, 6])?,
            scene.input(&[6])?,
            scene.input(&[6])?,
        );
        let normed = match scene.pick(&[0, 1, 2]) {
            0 => GroupNorm::new(gain, bias, 6, 2, 1e-5)?.forward(&x),
            1 => LayerNorm::new_no_bias(gain, 1e-5).forward(&x),
            _ => LayerNorm::rms_norm(gain, 1e-5).forward(&x),
        };
        Ok(scene.step(normed)?.silu()?)
    };
    // A cast, the norm, and all that follows it.
    check(norm, 3, 1e-5, 3);
}

#[test]
fn ropes_and_a_growing_cache() {
    let extend = |scene: &mut Scene| {
        let (length, size) = (scene.pick(&[1, 3]), scene.pick(&[16, 48]));
        let [q, k, v, keys, values] =
            [length, length, length, 70, 70].map(|length| scene.input(&[2, 2, length, size]));
        let (cos, sin) = (
            scene.input(&[length, size / 2])?,
            scene.input(&[length, size / 2])?,
        );
        let rope = scene.pick(&[rotary_emb::rope, rotary_emb::rope_i]);
        let (q, k) = (
            scene.step(rope(&q?, &cos, &sin))?,
            scene.step(rope(&k?, &cos, &sin))?,
        );
        let keys = scene.step(Tensor::cat(&[keys?, k], 2))?;
        scene.kept.extend([q, keys]);
        Ok(Tensor::cat(&[values?, v?], 2)?)
    };
    check(extend, 1, 0., 3);
}

#[test]
fn normed_heads_and_tables_of_halves() {
    let turn = |scene: &mut Scene| {
        let (length, size) = (scene.pick(&[1, 3]), scene.pick(&[16, 128]));
        let stored = match scene.dtype {
            DType::F32 => scene.pick(&FLOATS),
            half => half,
        };
        let heads = [
            scene.input(&[length, 5, size])?,
            scene.input(&[length, 2, size])?,
        ];
        let gain = scene.input(&[size])?;
        let tables = random(&mut scene.rng, &[2, length, size / 2], stored, &Device::Cpu)?;
        let tables = scene.input_of(&tables, stored)?;
        scene.begin();

        let [cos, sin] = [0, 1].map(|row| scene.cast(&tables.get(row)?, stored, scene.dtype));
        let (cos, sin) = (cos?, sin?);
        let rope = scene.pick(&[rotary_emb::rope, rotary_emb::rope_i]);
        let [q, k] = heads.map(|x| {
            let normed = scene.rms_norm(&x, &gain)?;
            scene.step(rope(&normed.reshape((1, (), length, size))?, &cos, &sin))
        });
        Ok(Tensor::cat(&[q?, k?], 1)?)
    };
    check(turn, 1, 1e-5, 3);
}
