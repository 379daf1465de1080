//! Checks and conversions that make an op's operands mean the same to every backend.

use crate::quantized::GgmlDType;
use crate::scalar_operand::integer_range;
use crate::{bail, DType, Result, Tensor};

/// Backends skip an id that is its type's maximum. Where that is a place among `size`, this gives
/// the ids in a type whose maximum is not.
pub(crate) fn ids_for(ids: &Tensor, size: usize) -> Result<Tensor> {
    match integer_range(ids.dtype()) {
        Some(range) if *range.end() < size as f64 => ids.to_dtype(DType::I64),
        _ => Ok(ids.clone()),
    }
}

/// The part of `x` that `gather` reads, which in the other dimensions is as large as the ids.
pub(crate) fn gathered_part(x: &Tensor, ids: &Tensor, dim: usize) -> Result<Option<Tensor>> {
    let mut part = None;
    for (other, &size) in ids.dims().iter().enumerate() {
        if other != dim && size < x.dim(other)? {
            part = Some(part.as_ref().unwrap_or(x).narrow(other, 0, size)?);
        }
    }
    part.as_ref().map(Tensor::contiguous).transpose()
}

pub(crate) fn check_unary(op: &str, dtype: DType) -> Result<()> {
    let takes_integers = ["abs", "ceil", "floor", "relu", "round", "sign"].contains(&op);
    if dtype.is_int() && !takes_integers {
        bail!("{op} does not take {}", dtype.as_str())
    }
    Ok(())
}

pub(crate) fn check_positive(op: &str, what: &str, values: &[usize]) -> Result<()> {
    if values.contains(&0) {
        bail!("{op}: {what} must be positive, not {values:?}")
    }
    Ok(())
}

pub(crate) fn check_groups(op: &str, channels: usize, groups: usize) -> Result<()> {
    if groups == 0 || !channels.is_multiple_of(groups) {
        bail!("{op}: {channels} channels do not divide into {groups} groups")
    }
    Ok(())
}

/// What a convolution does along each of its axes.
pub(crate) struct Sliding {
    pub padding: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The output padding, if it is transposed.
    pub transposed: Option<usize>,
}

impl Sliding {
    /// Takes the sizes of the input and the kernel along each axis.
    pub fn check(&self, op: &str, axes: &[(usize, usize)]) -> Result<()> {
        check_positive(op, "the stride and dilation", &[self.stride, self.dilation])?;
        for &(input, kernel) in axes {
            check_positive(op, "the kernel's size", &[kernel])?;
            let reach = (kernel as u128 - 1) * self.dilation as u128 + 1;
            let (length, margins) = (input as u128, 2 * self.padding as u128);
            let output = match self.transposed {
                None => (length + margins + 1).saturating_sub(reach),
                Some(_) if input == 0 => 0,
                Some(extra) => ((length - 1) * self.stride as u128)
                    .saturating_add(reach + extra as u128)
                    .saturating_sub(margins),
            };
            if !(1..=isize::MAX as u128).contains(&output) {
                bail!(
                    "{op}: a kernel of {kernel} with dilation {} and padding {} does not fit an \
                     input of {input}",
                    self.dilation,
                    self.padding
                )
            }
        }
        Ok(())
    }
}

pub(crate) fn check_imatrix(dtype: GgmlDType) -> Result<()> {
    use GgmlDType::*;
    if !matches!(dtype, Q2K | Q3K | Q4K | Q5K | Q6K) {
        bail!("there is no quantizer with an imatrix for {dtype:?}")
    }
    Ok(())
}
