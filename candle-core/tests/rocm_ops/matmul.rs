//! Products by our few-row kernel and by rocBLAS.

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use test_support::judge::{close, equal, refused, unless_both_refuse};
use test_support::*;

const MULTIPLICATIONS: usize = 150_000;

fn check(got: &Tensor, a: &Operand, b: &Operand) -> Result<()> {
    let terms = a.wide.abs()?.matmul(&b.wide.abs()?)?;
    close(got, a.gpu.dtype(), &a.wide.matmul(&b.wide)?, &terms)
}

/// A batch of matrices that may be stored transposed, or be one matrix repeated.
fn matrices(case: &mut Case, dtype: DType, dims: [usize; 3], transposed: bool) -> Result<Operand> {
    let [batch, rows, columns] = dims;
    let stored_batch = if case.one_in(3) { 1 } else { batch };
    let stored = if transposed {
        [stored_batch, columns, rows]
    } else {
        [stored_batch, rows, columns]
    };
    let x = case.dense_operand(dtype, &stored, Values::Plain)?;
    let shaped = |x: &Tensor| if transposed { x.t()? } else { x.clone() }.broadcast_as(&dims);
    Ok(Operand {
        gpu: shaped(&x.gpu)?,
        cpu: shaped(&x.cpu)?,
        wide: shaped(&x.wide)?.force_contiguous()?,
    })
}

fn check_rows(case: &mut Case, dtype: DType, m: usize, transposed: (bool, bool)) -> Result<()> {
    let batch = case.pick(&[1, 1, 2, 3]);
    let sizes = case.sizes(2, MULTIPLICATIONS / batch / m.max(4));
    let (k, n) = (sizes[0], sizes[1]);
    case.note(format!("{batch} of ({m}, {k}) by ({k}, {n})"));
    let a = matrices(case, dtype, [batch, m, k], transposed.0)?;
    let b = matrices(case, dtype, [batch, k, n], transposed.1)?;
    check(&a.gpu.matmul(&b.gpu)?, &a, &b)
}

#[test]
fn one_to_eight_rows() {
    let shapes = pairs(&[1, 2, 3, 4, 5, 6, 7, 8], &[false, true]);
    for_all(
        &pairs(&FLOATS, &shapes),
        2,
        |case, (dtype, (m, transposed))| {
            let left_transposed = case.one_in(4);
            check_rows(case, dtype, m, (left_transposed, transposed))
        },
    );
}

/// It takes this many columns to make more tiles than the largest GPU has compute units.
#[test]
fn a_few_rows_of_halves_by_a_wide_layer() {
    for_all(
        &pairs(&[DType::F16, DType::BF16], &[5, 8]),
        1,
        |case, (dtype, m)| {
            let a = matrices(case, dtype, [1, m, 24], false)?;
            let b = matrices(case, dtype, [1, 24, 9765], true)?;
            // Copies are aligned, as a model's tensors are.
            let (x, weights) = (a.gpu.force_contiguous()?, b.gpu.t()?.force_contiguous()?);
            check(&x.matmul(&weights.t()?)?, &a, &b)
        },
    );
}

#[test]
fn more_rows() {
    let transpositions = pairs(&[false, true], &[false, true]);
    for_all(
        &pairs(&FLOATS, &transpositions),
        2,
        |case, (dtype, transposed)| {
            let m = case.pick(&[9, 16, 17, 33, 64, 130]);
            check_rows(case, dtype, m, transposed)
        },
    );
}

#[test]
fn any_views_with_two_batch_dimensions() {
    for_all(&FLOATS, 15, |case, dtype| {
        let (outer, inner) = (case.between(1, 2), case.between(1, 3));
        let (m, k, n) = (case.size(17), case.size(70), case.size(33));
        let a = case.operand(dtype, &[outer, inner, m, k], Values::Plain)?;
        let b = case.operand(dtype, &[outer, inner, k, n], Values::Plain)?;
        let got = unless_both_refuse(a.gpu.matmul(&b.gpu), || a.cpu.matmul(&b.cpu))?;
        check(&got, &a, &b)
    });
}

#[test]
fn empty_products() {
    let shapes = [(1, 2, 0, 3), (1, 0, 2, 3), (2, 3, 0, 4), (0, 2, 2, 2)];
    for_all(&shapes, 1, |_, (batch, m, k, n)| {
        let a = Tensor::ones((batch, m, k), DType::F32, gpu())?;
        let b = Tensor::ones((batch, k, n), DType::F32, gpu())?;
        let zeros = Tensor::zeros((batch, m, n), DType::F32, &Device::Cpu)?;
        equal(&a.matmul(&b)?, DType::F32, &zeros)
    });
}

#[test]
fn mixed_types_are_refused() -> Result<()> {
    let x = Tensor::ones((2, 2), DType::F32, gpu())?;
    refused(x.matmul(&x.to_dtype(DType::F16)?), "dtype mismatch")
}

/// Each weight is subnormal in f16, which gfx90a's matrix cores take for zero.
#[test]
fn attention_over_many_keys_keeps_its_small_weights() -> Result<()> {
    let weights = Tensor::full(2f32.powi(-15), (2, 16, 1024), gpu())?.to_dtype(DType::F16)?;
    let values = Tensor::ones((2, 1024, 16), DType::F16, gpu())?;
    let sums = weights
        .matmul(&values)?
        .to_dtype(DType::F32)?
        .flatten_all()?
        .to_vec1::<f32>()?;
    assert!(
        sums.iter().all(|sum| (sum * 32. - 1.).abs() < 2e-3),
        "{}",
        sums[0]
    );
    Ok(())
}
