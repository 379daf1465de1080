//! Sums, extremes and their positions.

use anyhow::Result;
use candle_core::op::ReduceOp::{self, ArgMax, ArgMin, Max, Min};
use candle_core::{DType, Device, Tensor, WithDType};
use test_support::judge::{close, elements, equal, refused, total};
use test_support::*;

/// The CPU's own sum is a running one, and panics on overflow in a debug build.
fn reference_sum<T: WithDType>(x: &Tensor, axes: &[usize], sum: fn(&[T]) -> T) -> Result<Tensor> {
    let mut dims = x.dims().to_vec();
    axes.iter().for_each(|&axis| dims[axis] = 1);
    let shape = Tensor::zeros(&dims[..], DType::U8, &Device::Cpu)?;
    let mut terms = vec![Vec::new(); shape.elem_count()];
    let places = shape.broadcast_as(x.shape())?;
    for (value, place) in elements(x)?.into_iter().zip(places.strided_index()) {
        terms[place].push(value);
    }
    let sums = terms.iter().map(|terms| sum(terms)).collect();
    Ok(Tensor::from_vec(sums, dims, &Device::Cpu)?)
}

fn check_sum(case: &mut Case, x: &Operand, axes: &[usize]) -> Result<()> {
    case.note(format!("over {axes:?}"));
    let (got, dtype) = (x.gpu.sum_keepdim(axes)?, x.gpu.dtype());
    if dtype.is_int() {
        let wrapping = |terms: &[i64]| terms.iter().copied().fold(0, i64::wrapping_add);
        return equal(&got, dtype, &reference_sum(&x.wide, axes, wrapping)?);
    }
    let want = reference_sum(&x.wide, axes, total)?;
    close(&got, dtype, &want, &x.wide.abs()?.sum_keepdim(axes)?)
}

fn check_extreme(case: &mut Case, op: ReduceOp, x: &Operand, axis: usize) -> Result<()> {
    case.note(format!("over {axis}"));
    let apply = |x: &Tensor| match op {
        Min => x.min_keepdim(axis),
        Max => x.max_keepdim(axis),
        ArgMin => x.argmin_keepdim(axis),
        _ => x.argmax_keepdim(axis),
    };
    let dtype = if matches!(op, Min | Max) {
        x.gpu.dtype()
    } else {
        DType::U32
    };
    equal(&apply(&x.gpu)?, dtype, &apply(&x.wide)?)
}

#[test]
fn sums_over_any_axes() {
    for_all(&DTYPES, 15, |case, dtype| {
        let dims = case.dims(0);
        let kind = case.pick(&[Values::Plain, Values::Plain, Values::Wild]);
        let x = case.operand(dtype, &dims, kind)?;
        let all = case.one_in(5);
        let axes: Vec<_> = (0..dims.len()).filter(|_| all || case.one_in(2)).collect();
        check_sum(case, &x, &axes)
    });
}

#[test]
fn extremes_and_their_first_positions() {
    for_all(
        &pairs(&[Min, Max, ArgMin, ArgMax], &DTYPES),
        5,
        |case, (op, dtype)| {
            let (dims, kind) = (case.filled_dims(1), case.any_values());
            let x = case.operand(dtype, &dims, kind)?;
            let axis = case.axis(&dims);
            check_extreme(case, op, &x, axis)
        },
    );
}

#[test]
fn long_rows_and_columns() {
    let dtypes = [DType::U8, DType::I64, DType::BF16, DType::F32];
    for_all(&pairs(&[0, 1], &dtypes), 2, |case, (axis, dtype)| {
        let mut dims = [case.between(1, 4); 2];
        dims[axis] = case.long_size();
        let x = case.dense_operand(dtype, &dims, Values::Plain)?;
        check_sum(case, &x, &[axis])?;
        let (op, kind) = (case.pick(&[Min, Max, ArgMin, ArgMax]), case.any_values());
        let x = case.dense_operand(dtype, &dims, kind)?;
        case.note(format!("{op:?}"));
        check_extreme(case, op, &x, axis)
    });
}

#[test]
fn an_empty_axis_has_no_extreme() -> Result<()> {
    let x = Tensor::zeros((3, 0), DType::F32, gpu())?;
    refused(x.max(1), "the tensor is empty")?;
    refused(x.argmin(1), "the tensor is empty")
}
