//! Atomic operations, for every kind of memory.

use super::lane::{Bf16Pair, F16Pair, Half, Lane};
use half::bf16;

#[derive(Clone, Copy)]
pub struct Atomic {
    pub bytes: u64,
    /// From the old value, the data and the comparand, to the new value.
    pub update: fn(u64, u64, u64) -> u64,
    pub compares: bool,
}

macro_rules! on {
    ($t:ty, $f:expr) => {
        |old, data, _| Lane::raw(($f)(<$t>::from_raw(old), <$t>::from_raw(data)))
    };
}

impl Atomic {
    /// `name` is what follows `atomic_` or `ds_`: `add_u32`, or as gfx9 has it, `add` or `smax_x2`.
    pub fn parse(name: &str) -> Option<Self> {
        let (name, doubled) = name
            .strip_suffix("_x2")
            .map_or((name, false), |name| (name, true));
        let (operation, number, wide) = match name.rsplit_once('_') {
            Some((operation, operand)) => (
                operation,
                operand.trim_end_matches(char::is_numeric),
                operand.ends_with("64"),
            ),
            None => match name.split_at_checked(1)? {
                ("s", operation @ ("min" | "max")) => (operation, "i", doubled),
                ("u", operation @ ("min" | "max")) => (operation, "u", doubled),
                ("f", operation @ ("min" | "max")) => (operation, "f", doubled),
                _ => (name, "u", doubled),
            },
        };
        let compares = matches!(operation, "cmpswap" | "cmpstore" | "cmpst");
        let update: fn(u64, u64, u64) -> u64 = match (operation, number, wide) {
            ("add", "f", false) => on!(f32, |a, b| a + b),
            ("add", "f", true) => on!(f64, |a, b| a + b),
            ("min", "f", false) => on!(f32, f32::min),
            ("min", "f", true) => on!(f64, f64::min),
            ("max", "f", false) => on!(f32, f32::max),
            ("max", "f", true) => on!(f64, f64::max),
            ("pk_add", "f", _) => |old, data, _| {
                let [a, b] = [old, data].map(|bits| F16Pair::from_raw(bits).values());
                Half(a[0] + b[0]).raw() | Half(a[1] + b[1]).raw() << 16
            },
            ("pk_add", "bf", _) => |old, data, _| {
                let [a, b] = [old, data].map(|bits| Bf16Pair::from_raw(bits).values());
                let sum = |part: usize| u64::from(bf16::from_f32(a[part] + b[part]).to_bits());
                sum(0) | sum(1) << 16
            },
            ("min", "i", false) => on!(i32, i32::min),
            ("min", "i", true) => on!(i64, i64::min),
            ("max", "i", false) => on!(i32, i32::max),
            ("max", "i", true) => on!(i64, i64::max),
            (_, "f" | "bf" | "i", _) => return None,
            ("min", ..) => on!(u64, u64::min),
            ("max", ..) => on!(u64, u64::max),
            ("add", ..) => on!(u64, u64::wrapping_add),
            ("sub", ..) => on!(u64, u64::wrapping_sub),
            ("rsub", ..) => |old, data, _| data.wrapping_sub(old),
            ("and", ..) => |old, data, _| old & data,
            ("or", ..) => |old, data, _| old | data,
            ("xor", ..) => |old, data, _| old ^ data,
            ("inc", ..) => |old, limit, _| if old >= limit { 0 } else { old + 1 },
            ("dec", ..) => |old, limit, _| {
                if old == 0 || old > limit {
                    limit
                } else {
                    old - 1
                }
            },
            ("swap" | "storexchg", ..) => |_, data, _| data,
            _ if compares => |old, data, expected| if old == expected { data } else { old },
            _ => return None,
        };
        Some(Atomic {
            bytes: if wide { 8 } else { 4 },
            update,
            compares,
        })
    }
}
