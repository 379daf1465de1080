//! Vector operations on integers and bits.

use super::lane::Kind;
use super::step::{step, unknown, Decode};
use super::syntax::Instruction;
use crate::machine::{sgpr, vgpr, Row, Wave};

/// The operations that exist at several widths and signs, on the type `$t`.
macro_rules! arithmetic {
    ($i:ident, $operation:expr, $t:ty, $wide:ty, else $other:expr) => {{
        let saturate = |value: $wide| value.clamp(<$t>::MIN.into(), <$t>::MAX.into()) as $t;
        match $operation {
            "add" if $i.flag("clamp") => $i.binary(<$t>::saturating_add),
            "sub" if $i.flag("clamp") => $i.binary(<$t>::saturating_sub),
            "subrev" if $i.flag("clamp") => $i.binary(|a: $t, b: $t| b.saturating_sub(a)),
            "mad" if $i.flag("clamp") => $i.ternary(move |a: $t, b: $t, c: $t| {
                saturate(<$wide>::from(a) * <$wide>::from(b) + <$wide>::from(c))
            }),
            "add" => $i.binary(<$t>::wrapping_add),
            "sub" => $i.binary(<$t>::wrapping_sub),
            "subrev" => $i.binary(|a: $t, b: $t| b.wrapping_sub(a)),
            "mul_lo" => $i.binary(<$t>::wrapping_mul),
            "mul_hi" => {
                $i.binary(|a: $t, b: $t| (<$wide>::from(a) * <$wide>::from(b) >> <$t>::BITS) as $t)
            }
            "mad" => $i.ternary(|a: $t, b: $t, c: $t| a.wrapping_mul(b).wrapping_add(c)),
            "ashrrev" => $i.binary(|count: $t, a: $t| a.wrapping_shr(count as u32)),
            "min" => $i.binary(<$t>::min),
            "max" => $i.binary(<$t>::max),
            "min3" => $i.ternary(|a: $t, b: $t, c: $t| a.min(b).min(c)),
            "max3" => $i.ternary(|a: $t, b: $t, c: $t| a.max(b).max(c)),
            "med3" => $i.ternary(|a: $t, b: $t, c: $t| a.min(b).max(a.max(b).min(c))),
            "minmax" => $i.ternary(|a: $t, b: $t, c: $t| a.min(b).max(c)),
            "maxmin" => $i.ternary(|a: $t, b: $t, c: $t| a.max(b).min(c)),
            _ => $other,
        }
    }};
}

macro_rules! bitwise {
    ($i:ident, $operation:expr, $t:ty, else $other:expr) => {
        match $operation {
            "mov" => $i.unary(|a: $t| a),
            "not" => $i.unary(|a: $t| !a),
            "and" => $i.binary(|a: $t, b: $t| a & b),
            "or" => $i.binary(|a: $t, b: $t| a | b),
            "xor" => $i.binary(|a: $t, b: $t| a ^ b),
            "lshlrev" => $i.binary(|count: $t, a: $t| a.wrapping_shl(count.into())),
            "lshrrev" => $i.binary(|count: $t, a: $t| a.wrapping_shr(count.into())),
            "cndmask" => {
                $i.with_masks(|a: $t, b: $t, (), pick_b: bool| (if pick_b { b } else { a }, ()))
            }
            _ => $other,
        }
    };
}

pub fn decode(name: &str, i: &mut Instruction) -> Decode {
    if name == "v_mov_b32" && i.family.is_gfx9() {
        return indexable_move(i);
    }
    match name
        .strip_prefix("v_")
        .and_then(|rest| rest.rsplit_once('_'))
    {
        Some((operation, "u16")) => arithmetic!(i, operation, u16, u32, else mixed(name, i)),
        Some((operation, "i16")) => arithmetic!(i, operation, i16, i32, else mixed(name, i)),
        Some((operation, "u32")) => arithmetic!(i, operation, u32, u64, else with_carry(name, i)),
        Some((operation, "i32")) => arithmetic!(i, operation, i32, i64, else with_carry(name, i)),
        Some((operation, "b16")) => bitwise!(i, operation, u16, else mixed(name, i)),
        Some((operation, "b32")) => bitwise!(i, operation, u32, else mixed(name, i)),
        _ => mixed(name, i),
    }
}

pub fn add_with_carry(a: u32, b: u32, carry: bool) -> (u32, bool) {
    let sum = a.wrapping_add(b).wrapping_add(carry.into());
    (sum, (sum < a) | (carry & (sum == a)))
}

pub fn subtract_with_borrow(a: u32, b: u32, borrow: bool) -> (u32, bool) {
    (
        a.wrapping_sub(b).wrapping_sub(borrow.into()),
        (a < b) | (borrow & (a == b)),
    )
}

fn with_carry(name: &str, i: &mut Instruction) -> Decode {
    match name {
        "v_add_co_u32" => i.with_masks(|a, b, (), ()| add_with_carry(a, b, false)),
        "v_sub_co_u32" => i.with_masks(|a, b, (), ()| subtract_with_borrow(a, b, false)),
        "v_subrev_co_u32" => i.with_masks(|a, b, (), ()| subtract_with_borrow(b, a, false)),
        "v_add_co_ci_u32" => i.with_masks(|a, b, (), carry| add_with_carry(a, b, carry)),
        "v_sub_co_ci_u32" => i.with_masks(|a, b, (), borrow| subtract_with_borrow(a, b, borrow)),
        "v_subrev_co_ci_u32" => i.with_masks(|a, b, (), borrow| subtract_with_borrow(b, a, borrow)),
        "v_mad_u64_u32" => i.with_masks(|a: u32, b: u32, c: u64, ()| {
            let sum = (u64::from(a) * u64::from(b)).wrapping_add(c);
            (sum, sum < c)
        }),
        "v_mad_i64_i32" => i.with_masks(|a: i32, b: i32, c: i64, ()| {
            let product = i64::from(a) * i64::from(b);
            (product.wrapping_add(c), product.saturating_add(c) < 0)
        }),
        _ => mixed(name, i),
    }
}

fn u24(a: u32) -> u32 {
    a & 0xff_ffff
}

fn i24(a: i32) -> i32 {
    a << 8 >> 8
}

fn low_bits(count: u32) -> u32 {
    1u32.wrapping_shl(count).wrapping_sub(1)
}

fn joined(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// A bit position, or -1 where the search ran off the end.
pub fn found(position: u32, bits: u32) -> u32 {
    if position == bits {
        u32::MAX
    } else {
        position
    }
}

fn permute_bytes(high: u32, low: u32, selectors: u32) -> u32 {
    let byte = |selector: u32| {
        let word = if selector & if selector < 8 { 4 } else { 2 } != 0 {
            high
        } else {
            low
        };
        match selector {
            0..=7 => word >> (8 * (selector & 3)) & 0xff,
            8..=11 => (word >> (15 + 16 * (selector & 1)) & 1) * 0xff,
            12 => 0,
            _ => 0xff,
        }
    };
    [0, 8, 16, 24].iter().fold(0, |word, shift| {
        word | byte(selectors >> shift & 0xff) << shift
    })
}

fn mixed(name: &str, i: &mut Instruction) -> Decode {
    match name {
        "v_mov_b64" => i.unary(|a: u64| a),
        "v_add3_u32" => i.ternary(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c)),
        "v_add_lshl_u32" => i.ternary(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_shl(c)),
        "v_lshl_add_u32" => i.ternary(|a: u32, b: u32, c: u32| a.wrapping_shl(b).wrapping_add(c)),
        "v_lshl_add_u64" => i.ternary(|a: u64, b: u32, c: u64| (a << (b & 7)).wrapping_add(c)),
        "v_xad_u32" => i.ternary(|a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c)),
        "v_lshl_or_b32" => i.ternary(|a: u32, b: u32, c: u32| a.wrapping_shl(b) | c),
        "v_and_or_b32" => i.ternary(|a: u32, b: u32, c: u32| a & b | c),
        "v_or3_b32" => i.ternary(|a: u32, b: u32, c: u32| a | b | c),
        "v_xor3_b32" => i.ternary(|a: u32, b: u32, c: u32| a ^ b ^ c),
        "v_xnor_b32" => i.binary(|a: u32, b: u32| !(a ^ b)),
        "v_lshlrev_b64" => i.binary(|count: u32, a: u64| a.wrapping_shl(count)),
        "v_lshrrev_b64" => i.binary(|count: u32, a: u64| a.wrapping_shr(count)),
        "v_ashrrev_i64" => i.binary(|count: u32, a: i64| a.wrapping_shr(count)),
        "v_mul_u32_u24" => i.binary(|a, b| u24(a).wrapping_mul(u24(b))),
        "v_mul_i32_i24" => i.binary(|a, b| i24(a).wrapping_mul(i24(b))),
        "v_mul_hi_u32_u24" => {
            i.binary(|a, b| ((u64::from(u24(a)) * u64::from(u24(b))) >> 32) as u32)
        }
        "v_mul_hi_i32_i24" => {
            i.binary(|a, b| ((i64::from(i24(a)) * i64::from(i24(b))) >> 32) as i32)
        }
        "v_mad_u32_u24" => i.ternary(|a, b, c| u24(a).wrapping_mul(u24(b)).wrapping_add(c)),
        "v_mad_i32_i24" => i.ternary(|a, b, c| i24(a).wrapping_mul(i24(b)).wrapping_add(c)),
        "v_mad_u32_u16" => {
            i.ternary(|a: u16, b: u16, c| (u32::from(a) * u32::from(b)).wrapping_add(c))
        }
        "v_mad_i32_i16" => {
            i.ternary(|a: i16, b: i16, c| (i32::from(a) * i32::from(b)).wrapping_add(c))
        }
        "v_bfe_u32" => i.ternary(|a: u32, start, width| a.wrapping_shr(start) & low_bits(width)),
        "v_bfe_i32" => i.ternary(|a: i32, start, width: u32| {
            let unused = 32 - width % 32;
            if unused == 32 {
                0
            } else {
                a.wrapping_shr(start) << unused >> unused
            }
        }),
        "v_bfi_b32" => i.ternary(|mask: u32, a: u32, b: u32| mask & a | !mask & b),
        "v_bfm_b32" => i.binary(|width, start| low_bits(width).wrapping_shl(start)),
        "v_bfrev_b32" => i.unary(u32::reverse_bits),
        "v_bcnt_u32_b32" => i.binary(|a: u32, b| a.count_ones().wrapping_add(b)),
        "v_clz_i32_u32" => i.unary(|a: u32| found(a.leading_zeros(), 32)),
        "v_ctz_i32_b32" => i.unary(|a: u32| found(a.trailing_zeros(), 32)),
        "v_cls_i32" => i.unary(|a: i32| found((a ^ a >> 31).leading_zeros(), 32)),
        "v_alignbit_b32" => i.ternary(|a, b, count: u32| (joined(a, b) >> (count % 32)) as u32),
        "v_alignbyte_b32" => i.ternary(|a, b, count: u32| (joined(a, b) >> (count % 4 * 8)) as u32),
        "v_perm_b32" => i.ternary(permute_bytes),
        "v_sad_u32" => i.ternary(|a: u32, b, c| a.abs_diff(b).wrapping_add(c)),
        "v_sad_u8" => i.ternary(|a: u32, b: u32, c: u32| {
            let pairs = a.to_le_bytes().into_iter().zip(b.to_le_bytes());
            pairs.fold(c, |sum, (a, b)| sum.wrapping_add(a.abs_diff(b).into()))
        }),
        "v_cvt_u32_u16" => i.unary(|a: u16| u32::from(a)),
        "v_cvt_i32_i16" => i.unary(|a: i16| i32::from(a)),
        "v_cvt_pk_u16_u32" => i.binary(|a: u32, b: u32| a.min(0xffff) | b.min(0xffff) << 16),
        "v_cvt_pk_i16_i32" => i.binary(|a: i32, b: i32| {
            a.clamp(-0x8000, 0x7fff) & 0xffff | b.clamp(-0x8000, 0x7fff) << 16
        }),
        "v_movrels_b32" => indexed_move(i, |_| INDEXED_SOURCE),
        "v_movreld_b32" => indexed_move(i, |_| INDEXED_DESTINATION),
        "v_movrelsd_b32" => indexed_move(i, |_| INDEXED_SOURCE | INDEXED_DESTINATION),
        _ => unknown(name),
    }
}

const INDEXED_SOURCE: u32 = 1;
const INDEXED_DESTINATION: u32 = 8;

/// A move that adds M0 to the numbers of the registers that `indexed` names.
fn indexed_move(i: &mut Instruction, indexed: fn(&Wave) -> u32) -> Decode {
    let (to, from) = (i.vgpr()?, i.operand()?);
    let scalar = from.scalar(Kind::B32).ok();
    let from = from.vgpr().unwrap_or(vgpr::SPARE);
    Ok(step(move |wave| {
        let register = |number: usize, operand: u32| match indexed(wave) & operand {
            0 => number,
            _ if number == vgpr::SPARE => number,
            _ => (number + wave.sgpr(sgpr::M0) as usize) % vgpr::FIRST_AGPR,
        };
        let (to, from) = (
            register(to, INDEXED_DESTINATION),
            register(from, INDEXED_SOURCE),
        );
        if let Some(value) = scalar.map(|scalar| Row::splat(scalar.word(wave))) {
            wave.vgprs
                .iter_mut()
                .for_each(|rows| rows[vgpr::SPARE] = value);
        }
        wave.copy_vgpr(to, from);
    }))
}

/// gfx9 indexes registers through a mode. The compiler turns it on around moves only.
fn indexable_move(i: &mut Instruction) -> Decode {
    let indexed = indexed_move(&mut i.clone(), |wave| wave.sgpr(sgpr::INDEXED_OPERANDS))?;
    let plain = i.unary(|a: u32| a)?;
    Ok(Box::new(move |wave, group| {
        match wave.sgpr(sgpr::INDEXED_OPERANDS) {
            0 => plain(wave, group),
            _ => indexed(wave, group),
        }
    }))
}
