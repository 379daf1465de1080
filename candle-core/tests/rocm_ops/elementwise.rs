//! Arithmetic, comparisons, `where` and casts.

use candle_core::op::{BinaryOp, CmpOp};
use candle_core::{DType, Result, Tensor};
use test_support::judge::{close, equal, flatly, zip};
use test_support::*;
use BinaryOp::*;

const BINARY: [BinaryOp; 6] = [Add, Sub, Mul, Div, Minimum, Maximum];

fn apply(op: BinaryOp, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    match op {
        Add => x.add(y),
        Sub => x.sub(y),
        Mul => x.mul(y),
        Div => x.div(y),
        Minimum => x.minimum(y),
        Maximum => x.maximum(y),
    }
}

#[test]
fn float_arithmetic() {
    for_all(&pairs(&BINARY, &ALL_FLOATS), 4, |case, (op, dtype)| {
        let dims = case.dims(0);
        let x = case.operand(dtype, &dims, Values::Wild)?;
        let y = case.operand(dtype, &dims, Values::Wild)?;
        let got = apply(op, &x.gpu, &y.gpu)?;
        let want = flatly([&x.wide, &y.wide], |flat| apply(op, &flat[0], &flat[1]))?;
        match op {
            Minimum | Maximum => equal(&got, dtype, &want),
            _ => close(&got, dtype, &want, &want.zeros_like()?),
        }
    });
}

#[test]
fn integer_arithmetic_wraps_and_division_by_zero_gives_zero() {
    for_all(&pairs(&BINARY, &INTEGERS), 2, |case, (op, dtype)| {
        let dims = case.dims(0);
        let x = case.operand(dtype, &dims, Values::Wild)?;
        let y = case.operand(dtype, &dims, Values::Wild)?;
        let want = zip(&x.wide, &y.wide, |x: i64, y| match op {
            Add => x.wrapping_add(y),
            Sub => x.wrapping_sub(y),
            Mul => x.wrapping_mul(y),
            Div if y == 0 => 0,
            Div => x.wrapping_div(y),
            Minimum => x.min(y),
            Maximum => x.max(y),
        })?;
        equal(&apply(op, &x.gpu, &y.gpu)?, dtype, &want)
    });
}

#[test]
fn comparisons() {
    use CmpOp::*;
    let ops = [
        ("eq", Eq),
        ("ne", Ne),
        ("lt", Lt),
        ("le", Le),
        ("gt", Gt),
        ("ge", Ge),
    ];
    for_all(
        &pairs(&[0, 1, 2, 3, 4, 5], &DTYPES),
        1,
        |case, (op, dtype)| {
            let (name, op) = ops[op];
            case.note(name.into());
            let dims = case.dims(0);
            let x = case.operand(dtype, &dims, Values::Extreme)?;
            let y = case.operand(dtype, &dims, Values::Extreme)?;
            let want = flatly([&x.wide, &y.wide], |flat| flat[0].cmp(&flat[1], op))?;
            equal(&x.gpu.cmp(&y.gpu, op)?, DType::U8, &want)
        },
    );
}

#[test]
fn where_cond() {
    for_all(
        &pairs(&INTEGERS, &DTYPES),
        2,
        |case, (mask_dtype, dtype)| {
            let dims = case.dims(0);
            let kind = case.pick(&[Values::Units, Values::Wild]);
            let mask = case.operand(mask_dtype, &dims, kind)?;
            let x = case.operand(dtype, &dims, Values::Extreme)?;
            let y = case.operand(dtype, &dims, Values::Extreme)?;
            let want = flatly([&mask.wide, &x.wide, &y.wide], |flat| {
                flat[0].where_cond(&flat[1], &flat[2])
            })?;
            equal(&mask.gpu.where_cond(&x.gpu, &y.gpu)?, dtype, &want)
        },
    );
}

#[test]
fn casts() {
    for_all(&pairs(&DTYPES, &DTYPES), 2, |case, (from, to)| {
        let dims = case.dims(0);
        let x = case.operand(from, &dims, Values::Extreme)?;
        let got = x.gpu.to_dtype(to)?;
        match (from, to) {
            // Whether the CPU rounds these once or twice depends on the processor.
            (DType::F64, DType::F16 | DType::BF16) => {
                close(&got, to, &x.wide, &x.wide.zeros_like()?)
            }
            _ => equal(&got, to, &x.wide.to_dtype(from)?),
        }
    });
}
