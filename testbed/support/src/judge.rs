//! Compares a result on the GPU with a reference on the CPU.

use anyhow::{bail, ensure, Result};
use candle_core::{DType, Device, Tensor, WithDType};

/// How many roundings of the working type an op may add, relative to its terms.
const ROUNDINGS: f64 = 8.;

/// The gap from one to the next number.
pub fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::F8E4M3 => 0.125,
        DType::F16 => 2f64.powi(-10),
        DType::BF16 => 2f64.powi(-7),
        DType::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

/// Narrow types compute in f32.
fn working_epsilon(dtype: DType) -> f64 {
    epsilon(dtype).min(epsilon(DType::F32))
}

/// Below this, a type's results lose relative precision.
pub fn underflow(dtype: DType) -> f64 {
    match dtype {
        DType::F8E4M3 => 2f64.powi(-9),
        DType::F16 => 2f64.powi(-24),
        DType::F64 => f64::MIN_POSITIVE,
        _ => f32::MIN_POSITIVE.into(),
    }
}

/// `to_dtype`, around the CPU's conversion from f8e4m3 to f64, which never returns.
pub fn cast(x: &Tensor, dtype: DType) -> candle_core::Result<Tensor> {
    match (x.dtype(), dtype) {
        (DType::F8E4M3, DType::F64) => x.to_dtype(DType::F32)?.to_dtype(dtype),
        _ => x.to_dtype(dtype),
    }
}

/// The elements in row-major order. The conversion is the CPU's.
pub fn elements<T: WithDType>(tensor: &Tensor) -> Result<Vec<T>> {
    if tensor.elem_count() == 0 {
        return Ok(Vec::new());
    }
    let flat = tensor.to_device(&Device::Cpu)?.flatten_all()?;
    Ok(cast(&flat, T::DTYPE)?.to_vec1()?)
}

pub fn map<T: WithDType>(x: &Tensor, f: impl Fn(T) -> T) -> Result<Tensor> {
    let values = elements(x)?.into_iter().map(f).collect();
    Ok(Tensor::from_vec(values, x.shape(), &Device::Cpu)?)
}

pub fn zip<T: WithDType>(x: &Tensor, y: &Tensor, f: impl Fn(T, T) -> T) -> Result<Tensor> {
    let values = std::iter::zip(elements(x)?, elements(y)?).map(|(x, y)| f(x, y));
    Ok(Tensor::from_vec(values.collect(), x.shape(), &Device::Cpu)?)
}

/// Applies an elementwise op to flattened operands, since the CPU's panic above rank 8.
pub fn flatly<const N: usize>(
    operands: [&Tensor; N],
    op: impl Fn(&[Tensor]) -> candle_core::Result<Tensor>,
) -> Result<Tensor> {
    let flat = operands.iter().map(|x| x.flatten_all());
    Ok(op(&flat.collect::<candle_core::Result<Vec<_>>>()?)?.reshape(operands[0].shape())?)
}

/// Added by halves. A running sum is too rough to judge f64 by.
pub fn total(values: &[f64]) -> f64 {
    match values.split_at(values.len() / 2) {
        ([], rest) => rest.iter().sum(),
        (left, right) => total(left) + total(right),
    }
}

/// Scalar arguments are rounded to the working type before use.
pub fn rounded(scalar: f64, dtype: DType) -> Result<f64> {
    Ok(match dtype {
        DType::F64 => scalar,
        _ => (scalar as f32).into(),
    })
}

fn same_kind(got: &Tensor, dtype: DType, want: &Tensor) -> Result<()> {
    ensure!(got.device().is_rocm(), "the result left the GPU");
    ensure!(
        (got.dtype(), got.dims()) == (dtype, want.dims()),
        "got {:?} {:?}, expected {dtype:?} {:?}",
        got.dtype(),
        got.dims(),
        want.dims()
    );
    Ok(())
}

fn each<T: WithDType>(
    got: &Tensor,
    want: &Tensor,
    right: impl Fn(usize, T, T) -> bool,
) -> Result<()> {
    let (got, want) = (elements::<T>(got)?, elements::<T>(want)?);
    let mut wrong = (0..want.len()).filter(|&i| !right(i, got[i], want[i]));
    if let Some(i) = wrong.next() {
        let show = |v: T| {
            if T::DTYPE.is_int() {
                v.to_string()
            } else {
                format!("{:?}", v.to_f64())
            }
        };
        let (count, len) = (1 + wrong.count(), want.len());
        bail!(
            "element {i} is {}, expected {} ({count} of {len} wrong)",
            show(got[i]),
            show(want[i])
        );
    }
    Ok(())
}

fn same_float(a: f64, b: f64) -> bool {
    a == b || (a.is_nan() && b.is_nan())
}

/// `got` is `want` cast to `dtype`: rounded if a float, wrapped if an integer.
pub fn equal(got: &Tensor, dtype: DType, want: &Tensor) -> Result<()> {
    same_kind(got, dtype, want)?;
    let want = cast(want, dtype)?;
    match dtype.is_int() {
        true => each::<i64>(got, &want, |_, got, want| got == want),
        false => each(got, &want, |_, got, want| same_float(got, want)),
    }
}

/// `got` is within one step of `dtype` from `want`, beyond the noise of computing in the working
/// type with terms as large as `terms`.
pub fn close(got: &Tensor, dtype: DType, want: &Tensor, terms: &Tensor) -> Result<()> {
    let noise = terms.affine(ROUNDINGS * working_epsilon(dtype), 0.)?;
    within(got, dtype, want, &noise)
}

/// `got` is within one step of `dtype` from `want`, beyond an absolute `noise`.
pub fn within(got: &Tensor, dtype: DType, want: &Tensor, noise: &Tensor) -> Result<()> {
    same_kind(got, dtype, want)?;
    let nearest = elements::<f64>(&want.to_dtype(dtype)?)?;
    let noise = elements::<f64>(&noise.broadcast_as(want.shape())?)?;
    each(got, want, |i, got: f64, want| {
        let noise = if noise[i].is_finite() {
            noise[i].abs()
        } else {
            0.
        };
        let allowed = epsilon(dtype) * want.abs() + underflow(dtype) + noise;
        same_float(got, nearest[i]) || (want.is_finite() && (got - want).abs() <= allowed)
    })
}

/// A case that judged nothing. `for_all` counts these, and draws others in their place.
#[derive(Debug)]
pub struct BothRefuse;

impl std::fmt::Display for BothRefuse {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("both the GPU and the CPU refuse the operands")
    }
}

/// The GPU's result. If it refuses what the CPU refuses too, the error is [`BothRefuse`].
pub fn unless_both_refuse<T>(
    gpu: candle_core::Result<T>,
    cpu: impl FnOnce() -> candle_core::Result<T>,
) -> Result<T> {
    match gpu {
        Err(_) if cpu().is_err() => bail!(BothRefuse),
        gpu => Ok(gpu?),
    }
}

/// The message must hold `cause`, in any case. A backtrace after it does not count.
pub fn refused<T>(outcome: Result<T, impl std::fmt::Display>, cause: &str) -> Result<()> {
    let Err(error) = outcome else {
        bail!("expected an error about {cause:?}");
    };
    let text = error.to_string();
    let message = text.split("\n   0: ").next().unwrap_or_default();
    ensure!(
        message.to_lowercase().contains(&cause.to_lowercase()),
        "no {cause:?} in: {message}"
    );
    Ok(())
}
