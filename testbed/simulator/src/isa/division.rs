//! The helpers from which the compiler builds IEEE division and ocml's f64 range reduction.
//!
//! The manuals' pseudocode for `v_div_scale` and `v_div_fmas` does not scale consistently. These
//! follow its cases, with the directions that make the sequence a correctly rounded division.

use super::float::{ldexp_f64, power_of_two};
use super::lane::Half;
use super::step::{unknown, Decode};
use super::syntax::Instruction;

macro_rules! helpers {
    ($scale:ident, $fix_up:ident, $t:ty, scale: $power:expr, far_apart: $far:expr, tiny: $tiny:expr) => {
        /// Scales `value`, which is one of the other two, away from the ends of the range. The
        /// flag says that the quotient's scale has changed.
        fn $scale(value: $t, denominator: $t, numerator: $t) -> ($t, bool) {
            let exponent = |a: $t| (a.abs().to_bits() >> (<$t>::MANTISSA_DIGITS - 1)) as i32;
            let small = |a: $t| a.abs() < <$t>::MIN_POSITIVE;
            let (up, down) = (power_of_two($power) as $t, power_of_two(-$power) as $t);
            let only = |which: $t, factor: $t| {
                (
                    if value == which {
                        value * factor
                    } else {
                        value
                    },
                    true,
                )
            };
            if numerator == 0.0 || denominator == 0.0 {
                (<$t>::NAN, false)
            } else if exponent(numerator) - exponent(denominator) >= $far {
                only(denominator, up)
            } else if small(denominator) {
                (value * up, false)
            } else {
                match (small(1.0 / denominator), small(numerator / denominator)) {
                    (true, true) => only(denominator, down),
                    (true, false) => (value * down, false),
                    (false, true) => only(numerator, up),
                    _ if exponent(numerator) <= $tiny => (value * up, false),
                    _ => (value, false),
                }
            }
        }

        fn $fix_up(quotient: $t, denominator: $t, numerator: $t) -> $t {
            // Division itself gives the special cases, and tells overflow and underflow.
            let exact = numerator / denominator;
            if exact == 0.0 || !exact.is_finite() {
                exact
            } else {
                quotient.copysign(exact)
            }
        }
    };
}

helpers!(scale_f32, fix_up_f32, f32, scale: 64, far_apart: 96, tiny: 23);
helpers!(scale_f64, fix_up_f64, f64, scale: 128, far_apart: 768, tiny: 53);

pub fn decode(name: &str, i: &mut Instruction) -> Decode {
    match name {
        "v_div_scale_f32" => i.with_masks(|a, b, c, ()| scale_f32(a, b, c)),
        "v_div_scale_f64" => i.with_masks(|a, b, c, ()| scale_f64(a, b, c)),
        "v_div_fmas_f32" => i.with_masks(|a, b, c, scaled| (fmas_f32(a, b, c, scaled), ())),
        "v_div_fmas_f64" => i.with_masks(|a, b, c, scaled| (fmas_f64(a, b, c, scaled), ())),
        "v_div_fixup_f16" => i.ternary(|a: Half, b: Half, c: Half| Half(fix_up_f32(a.0, b.0, c.0))),
        "v_div_fixup_f32" => i.ternary(fix_up_f32),
        "v_div_fixup_f64" => i.ternary(fix_up_f64),
        "v_trig_preop_f64" => i.binary(two_over_pi_segment),
        _ => unknown(name),
    }
}

fn fmas_f32(a: f32, b: f32, c: f32, scaled: bool) -> f32 {
    let factor = power_of_two(if c.abs() >= 2.0 { 64 } else { -64 });
    let rescaled = (f64::from(a).mul_add(b.into(), c.into()) * factor) as f32;
    if scaled {
        rescaled
    } else {
        a.mul_add(b, c)
    }
}

fn fmas_f64(a: f64, b: f64, c: f64, scaled: bool) -> f64 {
    let sum = a.mul_add(b, c);
    if !scaled {
        return sum;
    }
    if c.abs() >= 2.0 {
        return sum * power_of_two(128);
    }
    // A denormal result rounds a second time. If that is a tie, the first rounding's error decides.
    let half_denormal = power_of_two(128 - 1075);
    let is_tie = (sum * power_of_two(-128) * power_of_two(128) - sum).abs() == half_denormal;
    let error = a.mul_add(b, c - sum);
    let nudge = if is_tie && error != 0.0 {
        half_denormal.copysign(error)
    } else {
        -0.0
    };
    (sum + nudge) * power_of_two(-128)
}

/// The first 1201 bits of 2/π.
const TWO_OVER_PI: [u64; 19] = [
    0xa2f9836e4e441529,
    0xfc2757d1f534ddc0,
    0xdb6295993c439041,
    0xfe5163abdebbc561,
    0xb7246e3a424dd2e0,
    0x06492eea09d1921c,
    0xfe1deb1cb129a73e,
    0xe88235f52ebb4484,
    0xe99c7026b45f7e41,
    0x3991d639835339f4,
    0x9c845f8bbdf9283b,
    0x1ff897ffde05980f,
    0xef2f118b5a0a6d1f,
    0x6d367ecf27cb09b7,
    0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b,
    0x3d0739f78a5292ea,
    0x6bfb5fb11f8d5d08,
    0x56033046fc7b0000,
];

/// 53 bits of 2/π, from where they start to matter for an angle as large as `angle`.
fn two_over_pi_segment(angle: f64, segment: u32) -> f64 {
    let exponent = (angle.to_bits() >> 52 & 0x7ff) as usize;
    let first = segment as usize % 32 * 53 + exponent.saturating_sub(1077);
    let word = |index| u128::from(TWO_OVER_PI.get(index).copied().unwrap_or(0u64));
    let window = (word(first / 64) << 64 | word(first / 64 + 1)) << (first % 64);
    let headroom = if exponent >= 1968 { 128 } else { 0 };
    ldexp_f64((window >> (128 - 53)) as f64, headroom - 53 - first as i32)
}
