//! Sizes that only a real GPU gets through. They need 32 GB of its memory.

use anyhow::Result;
use candle_core::{DType, Tensor};
use std::sync::{Mutex, MutexGuard, PoisonError};
use test_support::judge::{close, elements, equal};
use test_support::{for_all, gpu, pairs, Values};

const PAST_32_BITS: usize = (1 << 32) + 256;

/// Two of these tests at once would not fit in memory.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Copies first, since reading a view back would fetch all that lies under it.
fn last(x: &Tensor, count: usize) -> Result<Vec<f32>> {
    let tail = x.flatten_all()?.narrow(0, x.elem_count() - count, count)?;
    elements(&tail.force_contiguous()?)
}

/// Ones, and then a final 7.
fn marked(count: usize, dtype: DType) -> Result<Tensor> {
    let x = Tensor::ones(count, dtype, gpu())?;
    x.slice_set(&Tensor::new(&[7u8], gpu())?.to_dtype(dtype)?, 0, count - 1)?;
    Ok(x)
}

#[test]
fn elementwise_ops_reach_the_last_element() -> Result<()> {
    let _turn = alone();
    let x = marked(PAST_32_BITS, DType::U8)?;
    assert_eq!(last(&x, 2)?, [1., 7.]);
    assert_eq!(last(&x.copy()?, 2)?, [1., 7.]);
    assert_eq!(last(&x.add(&x)?, 2)?, [2., 14.]);
    assert_eq!(
        last(&x.gt(3u8)?.where_cond(&x, &x.affine(2., 1.)?)?, 2)?,
        [3., 7.]
    );
    let rows = x.reshape(((), 256))?;
    let row = Tensor::arange(0u32, 256, gpu())?.to_dtype(DType::U8)?;
    assert_eq!(last(&rows.broadcast_add(&row)?, 2)?, [255., 6.]);
    assert_eq!(last(&rows.t()?.contiguous()?, 2)?, [1., 7.]);
    assert_eq!(last(&Tensor::cat(&[&rows, &rows], 1)?, 2)?, [1., 7.]);
    Ok(())
}

#[test]
fn a_cast_converts_every_element() -> Result<()> {
    let _turn = alone();
    let x = marked(1 << 32, DType::F32)?.reshape((128, 8192, 32, 128))?;
    let x = x.to_dtype(DType::BF16)?;
    assert_eq!(last(&x, 2)?, [1., 7.]);
    assert_eq!(elements::<f32>(&x.flatten_all()?.min(0)?)?, [1.]);
    Ok(())
}

#[test]
fn reductions_and_lookups_reach_the_last_element() -> Result<()> {
    let _turn = alone();
    let x = marked(PAST_32_BITS, DType::U8)?;
    assert_eq!(x.max(0)?.to_scalar::<u8>()?, 7);
    assert_eq!(x.sum_all()?.to_scalar::<u8>()?, (PAST_32_BITS + 6) as u8);
    let rows = x.reshape(((), 256))?;
    assert_eq!(last(&rows.argmax(1)?, 2)?, [0., 255.]);
    assert_eq!(last(&rows.sum(0)?, 2)?, [1., 7.]);
    let row_id = Tensor::new(&[1u32 << 24], gpu())?;
    assert_eq!(last(&rows.index_select(&row_id, 0)?, 2)?, [1., 7.]);
    let id = Tensor::new(&[PAST_32_BITS as i64 - 1], gpu())?;
    assert_eq!(last(&x.gather(&id, 0)?, 1)?, [7.]);
    Ok(())
}

#[test]
fn vocabulary_sized_sorts() {
    let _turn = alone();
    for_all(
        &pairs(&[32_000, 128_256], &[true, false]),
        1,
        |case, (len, ascending)| {
            let x = case.dense_operand(DType::F32, &[8, len], Values::Plain)?;
            // Without NaN, the CPU's sort is stable.
            let want = x.wide.arg_sort_last_dim(ascending)?;
            equal(&x.gpu.arg_sort_last_dim(ascending)?, DType::U32, &want)
        },
    );
}

#[test]
fn tall_and_split_products() {
    let _turn = alone();
    let variants = [
        (DType::F32, [600_000, 32, 32], false),
        (DType::F64, [600_000, 32, 32], false),
        (DType::BF16, [546, 2560, 9728], true),
        (DType::BF16, [1, 4096, 14336], false),
    ];
    for_all(&variants, 1, |case, (dtype, [m, k, n], transposed)| {
        let stored = if transposed { [k, m] } else { [m, k] };
        let a = case.dense_operand(dtype, &stored, Values::Plain)?;
        let b = case.dense_operand(dtype, &[k, n], Values::Plain)?;
        let product =
            |a: &Tensor, b: &Tensor| if transposed { a.t()? } else { a.clone() }.matmul(b);
        drop(Tensor::ones((m, n), dtype, gpu())?.affine(f64::NAN, 0.)?);
        let terms = product(&a.wide.abs()?, &b.wide.abs()?)?;
        close(
            &product(&a.gpu, &b.gpu)?,
            dtype,
            &product(&a.wide, &b.wide)?,
            &terms,
        )
    });
}

#[test]
fn a_convolution_whose_patches_would_take_gigabytes() {
    let _turn = alone();
    for_all(&[DType::BF16, DType::F32], 1, |case, dtype| {
        // A short pattern over the image, at a period that divides none of its sizes.
        let pattern = case.values(dtype, 10_007, Values::Plain)?;
        let dims = (1, 384, 480, 832);
        let count: usize = dims.1 * dims.2 * dims.3;
        let x = pattern
            .broadcast_left(count.div_ceil(10_007))?
            .flatten_all()?;
        let x = x.narrow(0, 0, count)?.reshape(dims)?;
        let filters = case.dense_operand(dtype, &[8, 384, 3, 3], Values::Plain)?;
        let got = x.to_device(gpu())?.conv2d(&filters.gpu, 1, 1, 1, 1)?;
        let x = x.to_dtype(DType::F64)?;
        let terms = x.abs()?.conv2d(&filters.wide.abs()?, 1, 1, 1, 1)?;
        close(&got, dtype, &x.conv2d(&filters.wide, 1, 1, 1, 1)?, &terms)
    });
}
