//! The types that an operation reads and writes in each lane, and how they sit in registers.

use crate::machine::{Row, LANES};
use half::f16;
use half::slice::HalfFloatSliceExt;
use std::array::from_fn;

/// What a decoder must know of an operand's type: its width, and how constants convert.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Absent,
    B16,
    F16,
    B32,
    F32,
    F16Pair,
    Bf16Pair,
    B64,
    I64,
    F64,
}

impl Kind {
    pub fn bits(self) -> u32 {
        match self {
            Kind::B16 | Kind::F16 => 16,
            Kind::B64 | Kind::I64 | Kind::F64 => 64,
            _ => 32,
        }
    }

    pub fn rows(self) -> usize {
        self.bits().div_ceil(32) as usize
    }
}

/// A register and the next, which 64-bit types need.
pub type Pair = [Row; 2];

pub trait Lane: Copy + Default + 'static {
    const KIND: Kind;
    fn from_raw(bits: u64) -> Self;
    fn raw(self) -> u64;

    #[inline(always)]
    fn load(rows: &Pair) -> [Self; LANES] {
        let mut values = [Self::default(); LANES];
        for (lane, value) in values.iter_mut().enumerate() {
            *value = Self::from_raw(u64::from(rows[0].0[lane]) | u64::from(rows[1].0[lane]) << 32);
        }
        values
    }

    #[inline(always)]
    fn store(values: &[Self; LANES], rows: &mut Pair) {
        for (lane, value) in values.iter().enumerate() {
            rows[0].0[lane] = value.raw() as u32;
            if matches!(Self::KIND, Kind::B64 | Kind::I64 | Kind::F64) {
                rows[1].0[lane] = (value.raw() >> 32) as u32;
            }
        }
    }
}

macro_rules! lane {
    ($type:ty, $kind:ident, |$bits:pat_param| $from:expr, |$value:pat_param| $to:expr) => {
        impl Lane for $type {
            const KIND: Kind = Kind::$kind;
            #[inline(always)]
            fn from_raw($bits: u64) -> Self {
                $from
            }
            #[inline(always)]
            fn raw(self) -> u64 {
                let $value = self;
                $to
            }
        }
    };
}

lane!((), Absent, |_| {}, |()| 0);
lane!(u16, B16, |bits| bits as u16, |value| value.into());
lane!(i16, B16, |bits| bits as i16, |value| (value as u16).into());
lane!(u32, B32, |bits| bits as u32, |value| value.into());
lane!(i32, B32, |bits| bits as i32, |value| (value as u32).into());
lane!(u64, B64, |bits| bits, |value| value);
lane!(i64, I64, |bits| bits as i64, |value| value as u64);
lane!(f32, F32, |bits| f32::from_bits(bits as u32), |value| value
    .to_bits()
    .into());
lane!(f64, F64, |bits| f64::from_bits(bits), |value| value
    .to_bits());
lane!(Bf16Pair, Bf16Pair, |bits| Bf16Pair(bits as u32), |value| {
    value.0.into()
});
lane!(F16Pair, F16Pair, |bits| F16Pair(bits as u32), |value| value
    .0
    .into());

/// An f16, held as an f32 and rounded when stored. That is exact for `+ - * /` and `sqrt`.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Half(pub f32);

impl Lane for Half {
    const KIND: Kind = Kind::F16;

    fn from_raw(bits: u64) -> Self {
        Half(f16::from_bits(bits as u16).to_f32())
    }

    fn raw(self) -> u64 {
        f16::from_f32(self.0).to_bits().into()
    }

    #[inline]
    fn load(rows: &Pair) -> [Self; LANES] {
        widen(&rows[0]).map(Half)
    }

    #[inline]
    fn store(values: &[Self; LANES], rows: &mut Pair) {
        let mut narrow = [f16::ZERO; LANES];
        narrow.convert_from_f32_slice(&values.map(|value| value.0));
        rows[0].0 = from_fn(|lane| narrow[lane].to_bits().into());
    }
}

/// The f16 in the low half of each lane.
#[inline]
pub fn widen(row: &Row) -> [f32; LANES] {
    let narrow: [f16; LANES] = from_fn(|lane| f16::from_bits(row.0[lane] as u16));
    let mut wide = [0.0; LANES];
    narrow.convert_to_f32_slice(&mut wide);
    wide
}

#[derive(Clone, Copy, Default)]
pub struct F16Pair(u32);

impl F16Pair {
    /// Without a branch or an intrinsic, so that it vectorizes inside an operation.
    #[inline(always)]
    pub fn values(self) -> [f32; 2] {
        const EXPONENT_SHIFT: f32 = (1u128 << 112) as f32;
        [self.0 & 0xffff, self.0 >> 16].map(|bits| {
            let magnitude = (bits & 0x7fff) << 13;
            let finite = (f32::from_bits(magnitude) * EXPONENT_SHIFT).to_bits();
            let special = if bits & 0x7c00 == 0x7c00 {
                0x7f80_0000
            } else {
                0
            };
            f32::from_bits(finite | special | (bits & 0x8000) << 16)
        })
    }
}

#[derive(Clone, Copy, Default)]
pub struct Bf16Pair(u32);

impl Bf16Pair {
    #[inline(always)]
    pub fn values(self) -> [f32; 2] {
        [self.0 << 16, self.0 & 0xffff_0000].map(f32::from_bits)
    }
}

/// A lane's bit of a mask operand, or `()` where the operation has none.
pub trait Flag: Copy + 'static {
    const PRESENT: bool;
    fn from_bit(bit: bool) -> Self;
    fn bit(self) -> bool;
}

impl Flag for () {
    const PRESENT: bool = false;
    #[inline(always)]
    fn from_bit(_: bool) {}
    #[inline(always)]
    fn bit(self) -> bool {
        false
    }
}

impl Flag for bool {
    const PRESENT: bool = true;
    #[inline(always)]
    fn from_bit(bit: bool) -> bool {
        bit
    }
    #[inline(always)]
    fn bit(self) -> bool {
        self
    }
}
