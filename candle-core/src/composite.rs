//! Ops that are made of other ops, arranged so that no step overflows or rounds before the result
//! does. They run on every device, and get their gradients from their steps.

use crate::{bail, DType, Result, Tensor, WithDType};

/// The type in which sums and products of `dtype` are formed.
pub(crate) fn working_dtype(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 | DType::F8E4M3 => DType::F32,
        other => other,
    }
}

/// Runs `steps` in the working type, and rounds once.
pub(crate) fn widened(x: &Tensor, steps: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    steps(&x.to_dtype(working_dtype(x.dtype()))?)?.to_dtype(x.dtype())
}

/// `sum` adds up `count` elements for each result. The mean of integers is truncated.
pub(crate) fn mean(
    x: &Tensor,
    count: usize,
    sum: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    match x.dtype().is_int() {
        true => (sum(&x.to_dtype(DType::I64)?)? / count as f64)?.to_dtype(x.dtype()),
        false => widened(x, |x| sum(x)? / count as f64),
    }
}

pub(crate) fn variance(x: &Tensor, dim: usize) -> Result<Tensor> {
    if x.dtype().is_int() {
        bail!("var does not take {:?}: cast to a float type", x.dtype())
    }
    let freedom = x.dim(dim)?.saturating_sub(1);
    widened(x, |x| {
        let squares = x.broadcast_sub(&x.mean_keepdim(dim)?)?.sqr()?;
        squares.sum_keepdim(dim)? / freedom as f64
    })
}

pub(crate) fn norm(x: &Tensor) -> Result<Tensor> {
    widened(x, |x| {
        let squares = x.sqr()?.sum_all()?;
        if !x.track_op() {
            return squares.sqrt();
        }
        // The root's slope at zero is infinite, and would make the gradient NaN.
        let is_zero = squares.eq(0.)?;
        let root = is_zero
            .where_cond(&squares.ones_like()?, &squares)?
            .sqrt()?;
        is_zero.where_cond(&squares, &root)
    })
}

pub(crate) fn dot(x: &Tensor, y: &Tensor) -> Result<Tensor> {
    match x.dtype() == y.dtype() {
        true => widened(x, |x| x.mul(&y.to_dtype(x.dtype())?)?.sum_all()),
        // For its error.
        false => x.mul(y),
    }
}

/// Keeps `dims`, with a size of one.
pub(crate) fn log_sum_exp(x: &Tensor, dims: &[usize]) -> Result<Tensor> {
    widened(x, |x| {
        let max = (dims.iter()).try_fold(x.detach(), |max, &dim| max.max_keepdim(dim))?;
        // Subtracting an infinity from itself would give NaN.
        let is_finite = max.abs()?.lt(f64::INFINITY)?;
        let shift = is_finite.where_cond(&max, &max.zeros_like()?)?;
        x.broadcast_sub(&shift)?.exp()?.sum_keepdim(dims)?.log()? + shift
    })
}

/// The operands have one shape.
pub(crate) fn pow(base: &Tensor, exponent: &Tensor) -> Result<Tensor> {
    let dtype = base.dtype();
    if dtype != exponent.dtype() || dtype.is_int() {
        bail!("pow does not take {dtype:?} and {:?}", exponent.dtype())
    }
    // The exponential magnifies the logarithm's rounding up to a hundred times.
    let wide = match dtype {
        DType::F32 if !base.device().is_metal() => DType::F64,
        _ => working_dtype(dtype),
    };
    let (x, y) = (base.to_dtype(wide)?, exponent.to_dtype(wide)?);
    let constant = |value: f64| Tensor::ones((), wide, x.device())?.affine(value, 0.);
    let spread = |value: f64| constant(value)?.broadcast_as(x.shape());
    let (zero, one, size) = (spread(0.)?, spread(1.)?, x.abs()?);

    // Each product of zero and infinity is kept out of the logarithm, and so out of the gradients.
    let is_zero = x.eq(0.)?;
    let is_one = size.eq(1.)?.mul(&y.abs()?.lt(f64::INFINITY)?.eq(0u8)?)?;
    let is_one = is_one.maximum(&y.eq(0.)?.mul(&size.lt(f64::INFINITY)?.eq(0u8)?)?)?;
    let is_special = is_zero.maximum(&is_one)?;
    let log = is_special.where_cond(&one, &size)?.log()?;
    let magnitude = is_special.where_cond(&zero, &y)?.mul(&log)?.exp()?;

    let half = (y.detach() * 0.5)?;
    let is_odd = half.sub(&half.floor()?)?.eq(0.5)?;
    let is_fraction = y.floor()?.ne(&y)?.mul(&size.lt(f64::INFINITY)?)?;
    let sign = is_odd.where_cond(&spread(-1.)?, &one)?;
    let sign = is_fraction.where_cond(&spread(f64::NAN)?, &sign)?;
    let general = magnitude.mul(&x.lt(0.)?.where_cond(&sign, &one)?)?;

    let of_zero = y.eq(1.)?.where_cond(&x, &zero)?;
    let pole = is_odd.where_cond(&x.detach().recip()?, &spread(f64::INFINITY)?)?;
    let of_zero = y.lt(0.)?.where_cond(&pole, &of_zero)?;
    let of_zero = y.ne(&y)?.where_cond(&spread(f64::NAN)?, &of_zero)?;
    let of_zero = y.eq(0.)?.where_cond(&one, &of_zero)?;
    is_zero.where_cond(&of_zero, &general)?.to_dtype(dtype)
}

/// A work-efficient scan: time and memory are linear in the length, and errors grow with its
/// logarithm.
pub(crate) fn cumsum(x: &Tensor, dim: usize) -> Result<Tensor> {
    if x.elem_count() == 0 {
        return Ok(x.clone());
    }
    let before: usize = x.dims()[..dim].iter().product();
    widened(x, |x| {
        scan(&x.reshape((before, x.dim(dim)?, ()))?)?.reshape(x.shape())
    })
}

/// Along the middle of three dimensions.
fn scan(x: &Tensor) -> Result<Tensor> {
    let (before, length, after) = x.dims3()?;
    if length == 1 {
        return Ok(x.clone());
    }
    let pairs = length.div_ceil(2);
    let padded = x.pad_with_zeros(1, 0, length % 2)?;
    let padded = padded.reshape((before, pairs, 2, after))?;
    let (first, second) = (padded.get_on_dim(2, 0)?, padded.get_on_dim(2, 1)?);
    let to_second = scan(&first.add(&second)?)?;
    let earlier = to_second.pad_with_zeros(1, 1, 0)?.narrow(1, 0, pairs)?;
    let both = Tensor::stack(&[earlier.add(&first)?, to_second], 2)?;
    both.reshape((before, 2 * pairs, after))?
        .narrow(1, 0, length)
}

/// Each value comes from its index, since a running sum stalls or drifts in a float type, and
/// overflows past the end in an integer one.
pub(crate) fn arange<T: WithDType>(start: T, end: T, step: T) -> Result<Vec<T>> {
    let whole = |value: T| match value.to_scalar() {
        crate::scalar::Scalar::I64(value) => i128::from(value),
        other => other.to_f64() as i128,
    };
    let (first, stride) = (start.to_f64(), step.to_f64());
    let count = match T::DTYPE.is_int() {
        true => ((whole(end) - whole(start)) as f64 / stride).ceil(),
        false => ((end.to_f64() - first) / stride).ceil(),
    };
    let mut values = Vec::new();
    if count.is_nan() || values.try_reserve_exact(count as usize).is_err() {
        bail!("arange: cannot count from {start} to {end} in steps of {step}")
    }
    for index in 0..count as usize {
        values.push(match values.last() {
            Some(&last) if T::DTYPE.is_int() => last + step,
            _ if T::DTYPE.is_int() => start,
            _ => T::from_f64(first + index as f64 * stride),
        });
    }
    // Rounded operands can make the count one too many. In a half type, earlier values reach `end` too.
    if matches!(T::DTYPE, DType::F32 | DType::F64) {
        if let [.., before, last] = values[..] {
            if before != last && (last.to_f64() - end.to_f64()) * stride >= 0. {
                values.pop();
            }
        }
    }
    Ok(values)
}

/// The places along `dim` of the elements of each window in turn.
pub(crate) fn window_ids(x: &Tensor, dim: usize, size: usize, step: usize) -> Result<Tensor> {
    let starts = (0..=x.dim(dim)? - size).step_by(step);
    let ids = starts.flat_map(|start| (start..start + size).map(|id| id as i64));
    Tensor::from_iter(ids, x.device())
}

/// `unfold` by copying, which unlike the view has a gradient.
pub(crate) fn windows(x: &Tensor, dim: usize, size: usize, step: usize) -> Result<Tensor> {
    let count = (x.dim(dim)? - size) / step + 1;
    let ids = window_ids(x, dim, size, step)?;
    let mut dims = x.dims().to_vec();
    dims.splice(dim..=dim, [count, size]);
    let order = (0..dims.len()).filter(|&other| other != dim + 1);
    let order: Vec<usize> = order.chain([dim + 1]).collect();
    (x.contiguous()?.index_select(&ids, dim)?.reshape(dims)?).permute(order)
}

/// `clamped` is `x` within its bounds. A value that is on a bound keeps its whole gradient, which
/// `maximum` and `minimum` would share with the bound.
pub(crate) fn with_gradient_at_bounds(x: &Tensor, clamped: Tensor) -> Result<Tensor> {
    match clamped.track_op() {
        true => clamped.eq(x)?.where_cond(x, &clamped),
        false => Ok(clamped),
    }
}
