//! The numbers in an op. They are plain integers, except while a plan is compiled: then they are
//! [symbols](super::Symbol), which record what the compiler asks of them.

use std::fmt::Debug;
use std::ops::{Add, Div, Mul, Rem, Sub};

/// All that can be done with a [`Size`]. Each is defined for any operands, and saturates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Min,
    Max,
    /// These three give 1 for true.
    Equal,
    Less,
    IsMultipleOf,
    /// Of the bits of two `f32`s.
    MulF32,
    /// The bits of the `f32` nearest to the quotient of two integers.
    RatioF32,
}

impl Function {
    #[inline(always)]
    pub fn evaluate(self, a: usize, b: usize) -> usize {
        let float = |bits: usize| f32::from_bits(bits as u32);
        match self {
            Self::Add => a.saturating_add(b),
            Self::Sub => a.saturating_sub(b),
            Self::Mul => a.saturating_mul(b),
            Self::Div => a.checked_div(b).unwrap_or(0),
            Self::Rem => a.checked_rem(b).unwrap_or(a),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Equal => (a == b).into(),
            Self::Less => (a < b).into(),
            Self::IsMultipleOf => a.is_multiple_of(b).into(),
            Self::MulF32 => (float(a) * float(b)).to_bits() as usize,
            Self::RatioF32 => ((a as f64 / b as f64) as f32).to_bits() as usize,
        }
    }
}

/// A size, stride or offset. Its methods are named as `usize`'s are.
pub trait Size:
    Copy
    + Debug
    + From<usize>
    + Ord
    + PartialOrd<usize>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
    + Add<usize, Output = Self>
    + Sub<usize, Output = Self>
    + Mul<usize, Output = Self>
    + Div<usize, Output = Self>
    + Rem<usize, Output = Self>
    + 'static
{
    const ZERO: Self;
    const ONE: Self;

    fn apply(self, function: Function, other: Self) -> Self;

    /// For messages alone. A decision that rested on it would not be guarded.
    fn peek(self) -> usize;

    #[inline]
    fn saturating_add(self, other: impl Into<Self>) -> Self {
        self.apply(Function::Add, other.into())
    }

    #[inline]
    fn saturating_sub(self, other: impl Into<Self>) -> Self {
        self.apply(Function::Sub, other.into())
    }

    #[inline]
    fn saturating_mul(self, other: impl Into<Self>) -> Self {
        self.apply(Function::Mul, other.into())
    }

    #[inline]
    fn is_multiple_of(self, other: impl Into<Self>) -> bool {
        self.apply(Function::IsMultipleOf, other.into()) == 1
    }

    #[inline]
    fn div_ceil(self, other: usize) -> Self {
        self.saturating_add(other - 1) / other
    }
}

impl Size for usize {
    const ZERO: Self = 0;
    const ONE: Self = 1;

    #[inline(always)]
    fn apply(self, function: Function, other: Self) -> Self {
        function.evaluate(self, other)
    }

    fn peek(self) -> usize {
        self
    }
}

/// The bits of a value that an op takes beside its tensors, such as a factor or a seed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scalar<N = usize>(N);

const F32_SIGN: usize = 1 << 31;
const F32_MIN_NORMAL: usize = f32::MIN_POSITIVE.to_bits() as usize;
const F32_INFINITY: usize = f32::INFINITY.to_bits() as usize;

impl<N> Scalar<N> {
    #[inline]
    pub fn map<M>(self, convert: &mut impl FnMut(N) -> M) -> Scalar<M> {
        Scalar(convert(self.0))
    }
}

/// These take the bits for those of an `f32`.
impl<N: Size> Scalar<N> {
    pub fn constant(value: f32) -> Self {
        Self((value.to_bits() as usize).into())
    }

    pub fn reciprocal_of(count: N) -> Self {
        Self(N::ONE.apply(Function::RatioF32, count))
    }

    pub fn times(self, other: Self) -> Self {
        Self(self.0.apply(Function::MulF32, other.0))
    }

    pub fn is_zero(self) -> bool {
        self.0 % F32_SIGN == 0
    }

    pub fn is_finite(self) -> bool {
        self.0 % F32_SIGN < F32_INFINITY
    }

    pub fn is_normal(self) -> bool {
        self.is_finite() && self.0 % F32_SIGN >= F32_MIN_NORMAL
    }

    pub fn is_sign_positive(self) -> bool {
        self.0 < F32_SIGN
    }

    /// For messages alone, as [`Size::peek`] is.
    pub fn peek(self) -> f32 {
        Scalar(self.0.peek()).to_f32()
    }
}

impl Scalar {
    pub fn bits(self) -> u64 {
        self.0 as u64
    }

    pub fn to_f32(self) -> f32 {
        f32::from_bits(self.0 as u32)
    }

    pub fn to_f64(self) -> f64 {
        f64::from_bits(self.bits())
    }
}

// ROCm has no 32-bit release.
const _: () = assert!(usize::BITS == u64::BITS);

impl From<u64> for Scalar {
    fn from(bits: u64) -> Self {
        Self(bits as usize)
    }
}

impl From<f32> for Scalar {
    fn from(value: f32) -> Self {
        Self::constant(value)
    }
}

impl From<f64> for Scalar {
    fn from(value: f64) -> Self {
        value.to_bits().into()
    }
}
