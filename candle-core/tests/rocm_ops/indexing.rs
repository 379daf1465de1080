//! Ops that take ids. An id type's maximum means "skip", unless it is a valid id.

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use test_support::judge::{close, equal, map, unless_both_refuse};
use test_support::*;

const ID_DTYPES: [DType; 3] = [DType::U8, DType::U32, DType::I64];

fn draw_ids(case: &mut Case, dtype: DType, view: &View, bound: usize) -> Result<Operand> {
    let skip = integer_range(dtype).1;
    let highest = bound.min(skip as usize) - 1;
    let mut draw = |_| {
        if case.one_in(10) {
            skip
        } else {
            case.between(0, highest) as i64
        }
    };
    let flat = Tensor::from_iter((0..view.flat_len()).map(&mut draw), &Device::Cpu)?;
    let mut ids = case.place(view, &flat.to_dtype(dtype)?)?;
    ids.wide = map(&ids.wide, |id| {
        if id == skip && bound <= skip as usize {
            i64::MAX
        } else {
            id
        }
    })?;
    Ok(ids)
}

/// A tensor's shape, an axis, and the shape with as many ids along that axis.
fn draw_shapes(case: &mut Case, most_ids: usize) -> (Vec<usize>, usize, Vec<usize>) {
    let dims = case.filled_dims(1);
    let axis = case.axis(&dims);
    case.note(format!("along {axis}"));
    let others = dims.iter().product::<usize>() / dims[axis];
    let mut indexed = dims.clone();
    indexed[axis] = if case.one_in(20) {
        0
    } else {
        case.size(most_ids.min(20_000 / others))
    };
    (dims, axis, indexed)
}

/// The CPU refuses most strided operands here, and then the GPU may.
fn mostly_dense(case: &mut Case, dims: &[usize]) -> View {
    if case.one_in(4) {
        case.view(dims)
    } else {
        case.dense_view(dims)
    }
}

fn draw(case: &mut Case, dtype: DType, dims: &[usize], kind: Values) -> Result<Operand> {
    let view = mostly_dense(case, dims);
    let flat = case.values(dtype, view.flat_len(), kind)?;
    case.place(&view, &flat)
}

/// Narrow floats may be rounded after every addition, so their sums are kept exact.
fn addends(dtype: DType) -> (Values, usize) {
    match dtype {
        DType::F8E4M3 => (Values::Units, 15),
        DType::F16 | DType::BF16 => (Values::Units, 255),
        _ => (Values::Plain, 5000),
    }
}

type Add = fn(&Tensor, &Tensor, &Tensor, usize) -> candle_core::Result<Tensor>;

fn check_addition(add: Add, x: Operand, ids: Operand, source: Operand, axis: usize) -> Result<()> {
    let got = add(&x.gpu, &ids.gpu, &source.gpu, axis);
    let on_cpu = || add(&x.cpu.zeros_like()?, &ids.cpu, &source.cpu, axis);
    let got = unless_both_refuse(got, on_cpu)?;
    let (dtype, want) = (x.gpu.dtype(), add(&x.wide, &ids.wide, &source.wide, axis)?);
    equal(&x.gpu, dtype, &x.wide)?;
    if !matches!(dtype, DType::F32 | DType::F64) {
        return equal(&got, dtype, &want);
    }
    close(
        &got,
        dtype,
        &want,
        &add(&x.wide.abs()?, &ids.wide, &source.wide.abs()?, axis)?,
    )
}

#[test]
fn index_select() {
    for_all(&pairs(&ID_DTYPES, &DTYPES), 3, |case, (id_dtype, dtype)| {
        let (dims, axis, indexed) = draw_shapes(case, 5000);
        let x = case.operand(dtype, &dims, Values::Extreme)?;
        let view = case.view(&[indexed[axis]]);
        let ids = draw_ids(case, id_dtype, &view, dims[axis])?;
        equal(
            &x.gpu.index_select(&ids.gpu, axis)?,
            dtype,
            &x.wide.index_select(&ids.wide, axis)?,
        )
    });
}

#[test]
fn gather() {
    for_all(&pairs(&ID_DTYPES, &DTYPES), 2, |case, (id_dtype, dtype)| {
        let (dims, axis, indexed) = draw_shapes(case, 5000);
        let x = draw(case, dtype, &dims, Values::Extreme)?;
        let view = mostly_dense(case, &indexed);
        let ids = draw_ids(case, id_dtype, &view, dims[axis])?;
        let got = unless_both_refuse(x.gpu.gather(&ids.gpu, axis), || {
            x.cpu.gather(&ids.cpu, axis)
        })?;
        equal(&got, dtype, &x.wide.gather(&ids.wide, axis)?)
    });
}

#[test]
fn scatter_keeps_the_last_of_equal_ids() {
    for_all(&pairs(&ID_DTYPES, &DTYPES), 2, |case, (id_dtype, dtype)| {
        let (dims, axis, indexed) = draw_shapes(case, 5000);
        let x = case.operand(dtype, &dims, Values::Plain)?;
        let source = draw(case, dtype, &indexed, Values::Extreme)?;
        let view = mostly_dense(case, &indexed);
        let ids = draw_ids(case, id_dtype, &view, dims[axis])?;
        let got = unless_both_refuse(x.gpu.scatter(&ids.gpu, &source.gpu, axis), || {
            x.cpu.scatter(&ids.cpu, &source.cpu, axis)
        })?;
        let want = x.wide.scatter(&ids.wide, &source.wide, axis)?;
        equal(&got, dtype, &want)
    });
}

#[test]
fn scatter_in_place_into_an_offset_view() {
    for_all(
        &pairs(&[false, true], &DTYPES),
        1,
        |case, (adding, dtype)| {
            let (dims, axis, indexed) = draw_shapes(case, 15);
            let x = case.dense_operand(dtype, &dims, Values::Units)?;
            let source = case.dense_operand(dtype, &indexed, Values::Units)?;
            let view = case.dense_view(&indexed);
            let ids = draw_ids(case, DType::U32, &view, dims[axis])?;
            let set = if adding {
                Tensor::scatter_add_set
            } else {
                Tensor::scatter_set
            };
            set(&x.gpu, &ids.gpu, &source.gpu, axis)?;
            set(&x.wide, &ids.wide, &source.wide, axis)?;
            equal(&x.gpu, dtype, &x.wide)
        },
    );
}

#[test]
fn scatter_add() {
    for_all(&pairs(&INTEGERS, &DTYPES), 1, |case, (id_dtype, dtype)| {
        let (kind, most_ids) = addends(dtype);
        let (dims, axis, indexed) = draw_shapes(case, most_ids);
        let x = case.operand(dtype, &dims, kind)?;
        let source = draw(case, dtype, &indexed, kind)?;
        let view = mostly_dense(case, &indexed);
        let ids = draw_ids(case, id_dtype, &view, dims[axis])?;
        check_addition(Tensor::scatter_add, x, ids, source, axis)
    });
}

#[test]
fn index_add() {
    for_all(&pairs(&INTEGERS, &DTYPES), 2, |case, (id_dtype, dtype)| {
        let (kind, most_ids) = addends(dtype);
        let (dims, axis, indexed) = draw_shapes(case, most_ids);
        let x = case.operand(dtype, &dims, kind)?;
        let source = draw(case, dtype, &indexed, kind)?;
        let view = mostly_dense(case, &[indexed[axis]]);
        let ids = draw_ids(case, id_dtype, &view, dims[axis])?;
        check_addition(Tensor::index_add, x, ids, source, axis)
    });
}
