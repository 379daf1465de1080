//! Random contents for a tensor.

use super::Case;
use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use rand::Rng;

#[derive(Clone, Copy, Debug)]
pub enum Values {
    /// Floats within ±4, and integers within ±20.
    Plain,
    /// -1, 0 and 1: many ties, and sums that are exact.
    Units,
    /// Plain values mixed with NaN, infinities, zeros, ties, and the very large and small.
    Wild,
    /// Wild, and with floats at and beyond the ends of every type's range.
    Extreme,
}

#[rustfmt::skip]
const WILD: [f64; 9] = [f64::NAN, f64::INFINITY, 0., 0.5, 1., 1.5, 2.5, 30., 100.];
#[rustfmt::skip]
const EXTREME: [f64; 18] = [
    255.5, 256., 448., 464., 465., 32767.5, 32768., 65504., 65520., 2147483648., 4294967296.,
    9223372036854775808., 3.4e38, 1e300, 0.0009765625, 3e-8, 1e-40, 1e-310,
];

impl Case {
    /// A flat tensor on the CPU.
    pub fn values(&mut self, dtype: DType, count: usize, kind: Values) -> Result<Tensor> {
        // Sometimes so few that most reductions meet none.
        let rarity = self.pick(&[3, 20, count.max(2) as u32 / 2]);
        let wide = if dtype.is_int() {
            let values = (0..count).map(|_| self.integer(dtype, kind, rarity));
            Tensor::from_iter(values, &Device::Cpu)?
        } else {
            Tensor::from_iter((0..count).map(|_| self.float(kind, rarity)), &Device::Cpu)?
        };
        Ok(wide.to_dtype(dtype)?)
    }

    pub fn any_values(&mut self) -> Values {
        self.pick(&[Values::Plain, Values::Units, Values::Wild, Values::Extreme])
    }

    fn float(&mut self, kind: Values, rarity: u32) -> f64 {
        let sign = self.pick(&[1., -1.]);
        sign * match kind {
            Values::Units => self.pick(&[0., 1., 1.]),
            Values::Extreme if self.one_in(3) => self.pick(&EXTREME),
            Values::Wild | Values::Extreme if self.one_in(rarity) => match self.one_in(2) {
                true => self.pick(&WILD),
                false => 10f64.powf(self.rng.random_range(-5.0..5.0)),
            },
            _ => self.rng.random_range(0.0..4.0),
        }
    }

    fn integer(&mut self, dtype: DType, kind: Values, rarity: u32) -> i64 {
        let (least, most) = integer_range(dtype);
        match kind {
            Values::Units => self.rng.random_range(least.max(-1)..=1),
            Values::Wild | Values::Extreme if self.one_in(rarity) => {
                let any = self.rng.random_range(least..=most);
                self.pick(&[
                    least,
                    least + 1,
                    least.max(-1),
                    0,
                    most - 1,
                    most,
                    any,
                    any,
                    any,
                ])
            }
            _ => self.rng.random_range(least.max(-20)..=20),
        }
    }
}

pub fn integer_range(dtype: DType) -> (i64, i64) {
    match dtype {
        DType::U8 => (0, u8::MAX.into()),
        DType::U32 => (0, u32::MAX.into()),
        DType::I16 => (i16::MIN.into(), i16::MAX.into()),
        DType::I32 => (i32::MIN.into(), i32::MAX.into()),
        _ => (i64::MIN, i64::MAX),
    }
}
