//! Faults that other backends' attention has had.

use crate::batched::judge;
use anyhow::Result;
use candle::{DType, Tensor};
use candle_nn::ops::sdpa;
use test_support::attention::draw::{noise, DTYPES};
use test_support::attention::reference::Rules;
use test_support::gpu;

pub fn inputs(dtype: DType, q: [usize; 4], kv: [usize; 4]) -> Result<[Tensor; 3]> {
    let draw = |seed, dims: &[usize]| anyhow::Ok(noise(seed, dtype, dims)?.to_device(gpu())?);
    Ok([draw(1, &q)?, draw(2, &kv)?, draw(3, &kv)?])
}

#[test]
fn a_narrowed_cache_is_read_from_its_offset() -> Result<()> {
    let [q, k, v] = inputs(DType::F16, [1, 8, 1, 64], [1, 8, 64, 64])?;
    let (k, v) = (k.narrow(2, 16, 32)?, v.narrow(2, 16, 32)?);
    let attend = |k, v| sdpa(&q, k, v, None, false, 0.125, 1.);
    let (got, copies) = (attend(&k, &v)?, [k.contiguous()?, v.contiguous()?]);
    let differs = got.ne(&attend(&copies[0], &copies[1])?)?;
    assert_eq!(differs.max_all()?.to_scalar::<u8>()?, 0);
    judge(&Rules::plain(0.125, false), &got, [&q, &k, &v], None)
}

#[test]
fn a_fully_masked_row_gives_zeros() -> Result<()> {
    let lengths = [(33, 97), (17, 64), (16, 65), (9, 5), (2, 257)];
    for (dtype, (queries, keys)) in DTYPES.into_iter().cycle().zip(lengths) {
        let [q, k, v] = inputs(dtype, [1, 8, queries, 64], [1, 2, keys, 64])?;
        let hidden = Tensor::full(f32::NEG_INFINITY, (1, keys), gpu())?.to_dtype(dtype)?;
        let shown = noise(4, dtype, &[queries - 1, keys])?.to_device(gpu())?;
        let mask = Tensor::cat(&[shown, hidden], 0)?.broadcast_as((1, 8, queries, keys))?;
        let got = sdpa(&q, &k, &v, Some(&mask), true, 0.125, 1.)?;
        judge(&Rules::plain(0.125, true), &got, [&q, &k, &v], Some(&mask))?;
        let last = got.narrow(2, queries - 1, 1)?;
        assert_eq!(last.ne(0.)?.max_all()?.to_scalar::<u8>()?, 0);
    }
    Ok(())
}

#[test]
fn a_mask_of_the_most_negative_float_does_not_overflow() -> Result<()> {
    let [q, k, v] = inputs(DType::F32, [1, 1, 2, 8], [1, 1, 70, 8])?;
    let mask = Tensor::full(f32::MIN, 70, gpu())?;
    let got = sdpa(&q, &k, &v, Some(&mask), false, 1., 1.)?;
    // As in unfused f32, the mask absorbs the scores.
    judge(&Rules::plain(0., false), &got, [&q, &k, &v], None)
}

#[test]
fn a_partial_causal_tile_stays_inside_the_keys() -> Result<()> {
    let [q, k, v] = inputs(DType::F32, [1, 12, 6, 64], [1, 12, 382, 64])?;
    let got = sdpa(&q, &k, &v, None, true, 0.125, 1.)?;
    judge(&Rules::plain(0.125, true), &got, [&q, &k, &v], None)
}

#[test]
fn f16_scores_beyond_65504_stay_finite() -> Result<()> {
    let length = if cfg!(feature = "rocm-large-tests") {
        4096
    } else {
        260
    };
    let [_, k, v] = inputs(DType::F16, [1; 4], [1, 1, length, 512])?;
    let k = (k * 16.)?;
    let first = k.narrow(2, 0, 1)?.to_dtype(DType::F32)?;
    assert!(first.sqr()?.sum_all()?.to_scalar::<f32>()? > 65504.);
    let scale = 512f32.sqrt().recip();
    let got = sdpa(&k, &k, &v, None, false, scale, 1.)?;
    // Each position's own score is so far ahead that it takes just its own value.
    assert_eq!(got.ne(&v)?.max_all()?.to_scalar::<u8>()?, 0);
    Ok(())
}

#[test]
fn many_small_f16_weights_still_count() -> Result<()> {
    // Each key but the first has a weight of e^-11, which is subnormal in f16.
    let column = |first: f32, rest: f32| -> Result<Tensor> {
        let mut values = vec![[rest; 8]; 64];
        values[0] = [first; 8];
        let values = Tensor::from_slice(values.as_flattened(), (1, 1, 64, 8), gpu())?;
        Ok(values.to_dtype(DType::F16)?)
    };
    let (k, v) = (column(1., 0.)?, column(0., 1024.)?);
    let q = k.narrow(2, 0, 1)?;
    let got = sdpa(&q, &k, &v, None, false, 11. / 8., 1.)?;
    judge(&Rules::plain(11. / 8., false), &got, [&q, &k, &v], None)
}

#[test]
fn nan_reaches_only_the_rows_that_see_it() -> Result<()> {
    for (dtype, keys) in DTYPES.into_iter().zip([300, 40, 300]) {
        let [q, k, v] = inputs(dtype, [1, 1, 2, 8], [1, 1, keys, 8])?;
        let nan = (k.narrow(2, 0, 1)? * f64::NAN)?;
        let k = Tensor::cat(&[k.narrow(2, 1, keys - 1)?, nan], 2)?;
        let got = sdpa(&q, &k, &v, None, true, 1., 1.)?;
        let is_nan = got.ne(&got)?.sum(3)?.flatten_all()?;
        assert_eq!(is_nan.to_vec1::<u8>()?, [0, 8]);
    }
    Ok(())
}
