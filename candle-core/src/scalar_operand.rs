//! Ops between a tensor and a scalar that the tensor's type may be unable to hold.

use crate::composite::widened;
use crate::op::{BinaryOp, CmpOp};
use crate::{bail, DType, Result, Tensor};
use std::ops::RangeInclusive;

/// The values of an integer type, and `None` for a float type.
pub(crate) fn integer_range(dtype: DType) -> Option<RangeInclusive<f64>> {
    Some(match dtype {
        DType::U8 => 0.0..=u8::MAX.into(),
        DType::U32 => 0.0..=u32::MAX.into(),
        DType::I16 => i16::MIN.into()..=i16::MAX.into(),
        DType::I32 => i32::MIN.into()..=i32::MAX.into(),
        DType::I64 => i64::MIN as f64..=i64::MAX as f64,
        _ => return None,
    })
}

/// Whether `value` survives a cast to `dtype`: exactly for integers, and for floats without
/// overflow or underflow.
fn holds(dtype: DType, value: f64) -> bool {
    let normal = match (dtype, integer_range(dtype)) {
        (_, Some(range)) => return value.fract() == 0. && range.contains(&value),
        (DType::F16, _) => half::f16::MIN_POSITIVE.to_f64()..=half::f16::MAX.to_f64(),
        (DType::F8E4M3, _) => 2f64.powi(-6)..=448.,
        _ => return true,
    };
    value == 0. || !value.is_finite() || normal.contains(&value.abs())
}

/// If `dtype` is an integer type that cannot hold `scalar`, its range and the scalar's value.
fn unheld_by_integers(dtype: DType, scalar: &Tensor) -> Result<Option<(RangeInclusive<f64>, f64)>> {
    let Some(range) = integer_range(dtype) else {
        return Ok(None);
    };
    let value = scalar.to_dtype(DType::F64)?.to_scalar()?;
    Ok((!holds(dtype, value)).then_some((range, value)))
}

fn refusal<T>(op: &str, dtype: DType, value: f64) -> Result<T> {
    bail!("{op}: {dtype:?} cannot hold the scalar {value}; cast the tensor to a type that can")
}

/// `None` if the backends can take these scalars in the tensor's own type.
pub(crate) fn affine(x: &Tensor, mul: f64, add: f64) -> Option<Result<Tensor>> {
    let dtype = x.dtype();
    let unheld = |dtype| [mul, add].into_iter().find(|&value| !holds(dtype, value));
    unheld(dtype)?;
    Some(match unheld(DType::I64) {
        _ if !dtype.is_int() => widened(x, |x| x.affine(mul, add)),
        Some(value) => refusal("affine", dtype, value),
        None => (x.to_dtype(DType::I64)).and_then(|x| x.affine(mul, add)?.to_dtype(dtype)),
    })
}

/// Integers are divided as they are by a tensor, toward zero.
pub(crate) fn divide(x: &Tensor, divisor: f64) -> Result<Tensor> {
    if !x.dtype().is_int() {
        return x.affine(1. / divisor, 0.);
    }
    if divisor == 0. {
        bail!("div: integer division by zero")
    }
    if !holds(DType::I64, divisor) {
        return x.affine(1. / divisor, 0.);
    }
    let divisor = Tensor::new(divisor as i64, x.device())?;
    (x.to_dtype(DType::I64)?.broadcast_div(&divisor)?).to_dtype(x.dtype())
}

pub(crate) fn divide_into(dividend: f64, x: &Tensor) -> Result<Tensor> {
    widened(x, |x| x.recip()? * dividend)
}

/// The operand that stands for `scalar` in `maximum` or `minimum`.
pub(crate) fn bound(x: &Tensor, scalar: &Tensor, op: BinaryOp) -> Result<Tensor> {
    let dtype = x.dtype();
    if let Some((range, value)) = unheld_by_integers(dtype, scalar)? {
        return match op {
            BinaryOp::Maximum if value < *range.start() => Ok(x.clone()),
            BinaryOp::Minimum if value > *range.end() => Ok(x.clone()),
            _ => refusal("maximum or minimum", dtype, value),
        };
    }
    let scalar = scalar.to_dtype(dtype)?.to_device(x.device())?;
    scalar.broadcast_as(x.shape())
}

/// Compares integers with a fraction, or with a number beyond their range. `None` for any other.
pub(crate) fn compare(x: &Tensor, scalar: &Tensor, op: CmpOp) -> Result<Option<Tensor>> {
    let Some((range, value)) = unheld_by_integers(x.dtype(), scalar)? else {
        return Ok(None);
    };
    let all = |truth: bool| Tensor::full(u8::from(truth), x.shape(), x.device());
    let result = match op {
        CmpOp::Eq | CmpOp::Ne => all(op == CmpOp::Ne),
        CmpOp::Lt | CmpOp::Le if range.contains(&value) => x.le(value.floor()),
        CmpOp::Gt | CmpOp::Ge if range.contains(&value) => x.gt(value.floor()),
        CmpOp::Lt | CmpOp::Le => all(value > *range.end()),
        CmpOp::Gt | CmpOp::Ge => all(value < *range.start()),
    };
    result.map(Some)
}
