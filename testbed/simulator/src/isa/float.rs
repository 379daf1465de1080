//! Vector operations on floats, and conversions.
//!
//! Rounding is to nearest even and denormals are kept, which is the mode of HIP's kernels. The
//! approximate instructions (`v_rcp`, `v_exp`, ...) give the host's result, which is within the
//! hardware's error, and flush f32 denormals as the hardware does.

use super::lane::Half;
use super::step::{unknown, Decode};
use super::syntax::Instruction;
use half::f16;
use std::f64::consts::TAU;

/// The operations that exist for every width. `$read` and `$write` convert between the lane's
/// type and `$t`, in which they are computed.
macro_rules! arithmetic {
    ($i:ident, $operation:expr, $t:ty, $read:expr, $write:expr, else $other:expr) => {{
        let (read, write) = ($read, $write);
        macro_rules! map {
            (|$a:ident| $body:expr) => {
                $i.unary(move |a| {
                    let $a: $t = read(a);
                    write($body)
                })
            };
            (|$a:ident, $b:ident| $body:expr) => {
                $i.binary(move |a, b| {
                    let ($a, $b): ($t, $t) = (read(a), read(b));
                    write($body)
                })
            };
            (|$a:ident, $b:ident, $c:ident| $body:expr) => {
                $i.ternary(move |a, b, c| {
                    let ($a, $b, $c): ($t, $t, $t) = (read(a), read(b), read(c));
                    write($body)
                })
            };
        }
        // A NaN loses to a number, and -0 is below +0.
        let min = |a: $t, b: $t| {
            if b.is_nan() | (a < b) | ((a == b) & a.is_sign_negative()) {
                a
            } else {
                b
            }
        };
        let max = |a: $t, b: $t| {
            if b.is_nan() | (a > b) | ((a == b) & a.is_sign_positive()) {
                a
            } else {
                b
            }
        };
        // A NaN wins.
        let minimum = move |a: $t, b: $t| {
            if a.is_nan() | b.is_nan() {
                a + b
            } else {
                min(a, b)
            }
        };
        let maximum = move |a: $t, b: $t| {
            if a.is_nan() | b.is_nan() {
                a + b
            } else {
                max(a, b)
            }
        };
        match $operation {
            "add" => map!(|a, b| a + b),
            "sub" => map!(|a, b| a - b),
            "subrev" => map!(|a, b| b - a),
            "mul" => map!(|a, b| a * b),
            "min" => map!(|a, b| min(a, b)),
            "max" => map!(|a, b| max(a, b)),
            "minimum" => map!(|a, b| minimum(a, b)),
            "maximum" => map!(|a, b| maximum(a, b)),
            "min3" => map!(|a, b, c| min(min(a, b), c)),
            "max3" => map!(|a, b, c| max(max(a, b), c)),
            "minimum3" => map!(|a, b, c| minimum(minimum(a, b), c)),
            "maximum3" => map!(|a, b, c| maximum(maximum(a, b), c)),
            "minmax" => map!(|a, b, c| max(min(a, b), c)),
            "maxmin" => map!(|a, b, c| min(max(a, b), c)),
            "minimummaximum" => map!(|a, b, c| maximum(minimum(a, b), c)),
            "maximumminimum" => map!(|a, b, c| minimum(maximum(a, b), c)),
            "med3" => map!(|a, b, c| if a.is_nan() | b.is_nan() | c.is_nan() {
                min(min(a, b), c)
            } else {
                max(min(a, b), min(max(a, b), c))
            }),
            "floor" => map!(|a| a.floor()),
            "ceil" => map!(|a| a.ceil()),
            "trunc" => map!(|a| a.trunc()),
            "rndne" => map!(|a| a.round_ties_even()),
            "frexp_mant" => map!(|a| frexp(a.into()).0 as $t),
            _ => $other,
        }
    }};
}

pub fn decode(name: &str, i: &mut Instruction) -> Decode {
    // gfx12's transcendentals with a scalar result.
    let name = &name.replace("v_s_", "v_");
    match name
        .strip_prefix("v_")
        .and_then(|rest| rest.rsplit_once('_'))
    {
        Some((operation, _)) if operation.starts_with("cvt") => convert(name, i),
        Some((operation, "f16")) => {
            arithmetic!(i, operation, f32, |a: Half| a.0, Half, else half(name, i))
        }
        Some((operation, "f32")) => {
            arithmetic!(i, operation, f32, |a: f32| a, |a: f32| a, else single(name, i))
        }
        Some((operation, "f64")) => {
            arithmetic!(i, operation, f64, |a: f64| a, |a: f64| a, else double(name, i))
        }
        _ => unknown(name),
    }
}

fn half(name: &str, i: &mut Instruction) -> Decode {
    const BELOW_ONE: f32 = 1.0 - 1.0 / 2048.0;
    match name {
        "v_fma_f16" => i.ternary(|a: Half, b: Half, c: Half| {
            Half(round_to_odd(f64::from(a.0).mul_add(b.0.into(), c.0.into())))
        }),
        "v_rcp_f16" => i.unary(|a: Half| Half(1.0 / a.0)),
        "v_sqrt_f16" => i.unary(|a: Half| Half(a.0.sqrt())),
        "v_rsq_f16" => i.unary(|a: Half| Half(1.0 / a.0.sqrt())),
        "v_exp_f16" => i.unary(|a: Half| Half(a.0.exp2())),
        "v_log_f16" => i.unary(|a: Half| Half(a.0.log2())),
        "v_sin_f16" => i.unary(|a: Half| Half(radians(a.0).sin() as f32)),
        "v_cos_f16" => i.unary(|a: Half| Half(radians(a.0).cos() as f32)),
        "v_fract_f16" => i.unary(|a: Half| Half((a.0 - a.0.floor()).clamp(0.0, BELOW_ONE))),
        "v_ldexp_f16" => i.binary(|a: Half, power: i16| Half(ldexp(a.0, power.into()))),
        "v_frexp_exp_i16_f16" => i.unary(|a: Half| frexp(a.0.into()).1 as i16),
        "v_pack_b32_f16" => i.binary(|low: u16, high: u16| u32::from(low) | u32::from(high) << 16),
        _ => unknown(name),
    }
}

fn single(name: &str, i: &mut Instruction) -> Decode {
    match name {
        "v_fma_f32" => i.ternary(f32::mul_add),
        "v_mad_f32" => i.ternary(|a, b, c| flush(flush(flush(a) * flush(b)) + flush(c))),
        "v_mul_dx9_zero_f32" => {
            i.binary(|a: f32, b: f32| if a == 0.0 || b == 0.0 { 0.0 } else { a * b })
        }
        "v_rcp_f32" | "v_rcp_iflag_f32" => i.unary(|a| flush(1.0 / flush(a))),
        "v_sqrt_f32" => i.unary(|a| flush(a).sqrt()),
        "v_rsq_f32" => i.unary(|a| (1.0 / f64::from(flush(a)).sqrt()) as f32),
        "v_exp_f32" => i.unary(|a: f32| flush(a.exp2())),
        "v_log_f32" => i.unary(|a| flush(a).log2()),
        "v_sin_f32" => i.unary(|a| radians(a).sin() as f32),
        "v_cos_f32" => i.unary(|a| radians(a).cos() as f32),
        "v_fract_f32" => i.unary(|a: f32| (a - a.floor()).clamp(0.0, 1f32.next_down())),
        "v_ldexp_f32" => i.binary(ldexp),
        "v_frexp_exp_i32_f32" => i.unary(|a: f32| frexp(a.into()).1),
        _ => unknown(name),
    }
}

fn double(name: &str, i: &mut Instruction) -> Decode {
    match name {
        "v_fma_f64" => i.ternary(f64::mul_add),
        "v_rcp_f64" => i.unary(|a: f64| 1.0 / a),
        "v_sqrt_f64" => i.unary(f64::sqrt),
        "v_rsq_f64" => i.unary(|a: f64| 1.0 / a.sqrt()),
        "v_fract_f64" => i.unary(|a: f64| (a - a.floor()).clamp(0.0, 1f64.next_down())),
        "v_ldexp_f64" => i.binary(ldexp_f64),
        "v_frexp_exp_i32_f64" => i.unary(|a| frexp(a).1),
        _ => unknown(name),
    }
}

/// Rust's `as` saturates and takes NaN to zero, as these instructions do.
fn convert(name: &str, i: &mut Instruction) -> Decode {
    match name {
        "v_cvt_f16_f32" => i.unary(Half),
        "v_cvt_f32_f16" => i.unary(|a: Half| a.0),
        "v_cvt_f32_f64" => i.unary(|a: f64| a as f32),
        "v_cvt_f64_f32" => i.unary(|a: f32| f64::from(a)),
        "v_cvt_f16_u16" => i.unary(|a: u16| Half(a.into())),
        "v_cvt_f16_i16" => i.unary(|a: i16| Half(a.into())),
        "v_cvt_f32_u32" => i.unary(|a: u32| a as f32),
        "v_cvt_f32_i32" => i.unary(|a: i32| a as f32),
        "v_cvt_f64_u32" => i.unary(|a: u32| f64::from(a)),
        "v_cvt_f64_i32" => i.unary(|a: i32| f64::from(a)),
        "v_cvt_u16_f16" => i.unary(|a: Half| a.0 as u16),
        "v_cvt_i16_f16" => i.unary(|a: Half| a.0 as i16),
        "v_cvt_u32_f32" => i.unary(|a: f32| a as u32),
        "v_cvt_i32_f32" => i.unary(|a: f32| a as i32),
        "v_cvt_u32_f64" => i.unary(|a: f64| a as u32),
        "v_cvt_i32_f64" => i.unary(|a: f64| a as i32),
        "v_cvt_floor_i32_f32" => i.unary(|a: f32| a.floor() as i32),
        "v_cvt_nearest_i32_f32" => i.unary(|a: f32| (a + 0.5).floor() as i32),
        "v_cvt_f32_ubyte0" | "v_cvt_f32_ubyte1" | "v_cvt_f32_ubyte2" | "v_cvt_f32_ubyte3" => {
            let shift = 8 * (name.as_bytes()[name.len() - 1] - b'0');
            i.unary(move |a: u32| f32::from((a >> shift) as u8))
        }
        "v_cvt_off_f32_i4" => i.unary(|a: i32| (a << 28 >> 28) as f32 / 16.0),
        "v_cvt_pk_rtz_f16_f32" => i.binary(|low, high| toward_zero(low) | toward_zero(high) << 16),
        "v_cvt_pk_u8_f32" => i.ternary(|a: f32, byte: u32, word: u32| {
            let shift = byte % 4 * 8;
            word & !(0xff << shift) | u32::from(a.round_ties_even() as u8) << shift
        }),
        _ => unknown(name),
    }
}

fn flush(a: f32) -> f32 {
    if a.abs() < f32::MIN_POSITIVE {
        0f32.copysign(a)
    } else {
        a
    }
}

/// The hardware measures angles in turns.
fn radians(turns: f32) -> f64 {
    f64::from(turns - turns.trunc()) * TAU
}

/// Narrows so that a second rounding, to f16, gives what one rounding would have.
fn round_to_odd(a: f64) -> f32 {
    const LOST: u64 = (1 << 29) - 1;
    let sticky = if a.to_bits() & LOST != 0 { LOST + 1 } else { 0 };
    f64::from_bits(a.to_bits() & !LOST | sticky) as f32
}

fn toward_zero(a: f32) -> u32 {
    let nearest = f16::from_f32(a);
    u32::from(nearest.to_bits()) - u32::from(nearest.to_f32().abs() > a.abs())
}

pub fn power_of_two(power: i32) -> f64 {
    f64::from_bits(((1023 + power) as u64) << 52)
}

fn ldexp(a: f32, power: i32) -> f32 {
    (f64::from(a) * power_of_two(power.clamp(-400, 400))) as f32
}

/// Only the last product can round.
pub fn ldexp_f64(a: f64, power: i32) -> f64 {
    let (mantissa, exponent) = frexp(a);
    let total = exponent.saturating_add(power).clamp(-1200, 1200);
    mantissa * power_of_two(total / 2) * power_of_two(total - total / 2)
}

fn frexp(a: f64) -> (f64, i32) {
    if a == 0.0 || !a.is_finite() {
        return (a, 0);
    }
    let boost = if a.abs() < f64::MIN_POSITIVE { 64 } else { 0 };
    let bits = (a * power_of_two(boost)).to_bits();
    let mantissa = f64::from_bits(bits & !(0x7ff << 52) | 1022 << 52);
    (mantissa, (bits >> 52 & 0x7ff) as i32 - 1022 - boost)
}
