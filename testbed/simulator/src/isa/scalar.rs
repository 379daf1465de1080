//! Scalar arithmetic.

use super::alu;
use super::compare::Predicate;
use super::integer::{add_with_carry, found, subtract_with_borrow};
use super::lane::{Half, Kind, Lane};
use super::step::{step, unknown, Decode};
use super::syntax::{Field, Instruction, Scalar, EXEC};
use super::vector::Function;
use crate::machine::{sgpr, Wave};

#[inline(always)]
fn write<T: Lane>(wave: &mut Wave, register: u8, value: T) {
    match T::KIND {
        Kind::Absent => {}
        Kind::B64 | Kind::I64 => wave.set_sgpr_pair(register, value.raw()),
        _ => wave.set_sgpr(register, value.raw() as u32),
    }
}

#[inline(always)]
fn read<T: Lane>(wave: &Wave, source: Scalar) -> T {
    // A wide load of two narrow stores would stall.
    T::from_raw(if T::KIND.rows() == 2 {
        source.pair(wave)
    } else {
        source.word(wave).into()
    })
}

/// `f` takes the sources and SCC, and returns the result and SCC. A `()` has no operand.
fn with_scc<A: Lane, B: Lane, D: Lane>(
    i: &mut Instruction,
    f: impl Fn(A, B, bool) -> (D, bool) + Function,
) -> Decode {
    let (to, a, b) = operands(i, D::KIND, A::KIND, B::KIND)?;
    Ok(step(move |wave| {
        let (value, scc) = f(read(wave, a), read(wave, b), wave.sgpr(sgpr::SCC) != 0);
        write(wave, to, value);
        wave.set_sgpr(sgpr::SCC, scc.into());
    }))
}

fn operands(i: &mut Instruction, result: Kind, a: Kind, b: Kind) -> Decode<(u8, Scalar, Scalar)> {
    let to = if result == Kind::Absent {
        sgpr::SINK
    } else {
        i.sgpr()?
    };
    let mut source = |kind| {
        if kind == Kind::Absent {
            Ok(Scalar::Constant(0))
        } else {
            i.scalar(kind)
        }
    };
    Ok((to, source(a)?, source(b)?))
}

fn keeping_scc<A: Lane, B: Lane, D: Lane>(
    i: &mut Instruction,
    f: impl Fn(A, B) -> D + Function,
) -> Decode {
    with_scc(i, move |a, b, scc| (f(a, b), scc))
}

/// SCC tells whether the result is not zero.
fn testing<A: Lane, B: Lane, D: Lane>(
    i: &mut Instruction,
    f: impl Fn(A, B) -> D + Function,
) -> Decode {
    with_scc(i, move |a, b, _| {
        let value = f(a, b);
        (value, value.raw() != 0)
    })
}

/// For operations that read their destination.
fn with_old_value<'i, 'a>(i: &'i mut Instruction<'a>) -> &'i mut Instruction<'a> {
    i.operands.extend(i.operands.front().copied());
    i
}

/// The operations that exist for 32 and 64 bits.
macro_rules! bitwise {
    ($i:ident, $name:expr, $operation:expr, $t:ty) => {{
        let bit = |index: u32| (1 as $t).wrapping_shl(index);
        match $operation {
            "mov" => keeping_scc($i, |a: $t, ()| a),
            "cmov" => with_scc(with_old_value($i), |a: $t, old: $t, scc| {
                (if scc { a } else { old }, scc)
            }),
            "cselect" => with_scc($i, |a: $t, b: $t, scc| (if scc { a } else { b }, scc)),
            "not" => testing($i, |a: $t, ()| !a),
            "lshl" => testing($i, <$t>::wrapping_shl),
            "lshr" => testing($i, <$t>::wrapping_shr),
            "brev" => keeping_scc($i, |a: $t, ()| a.reverse_bits()),
            "bfm" => keeping_scc($i, move |width, start| (bit(width) - 1).wrapping_shl(start)),
            "bcnt0_i32" => testing($i, |a: $t, ()| a.count_zeros()),
            "bcnt1_i32" => testing($i, |a: $t, ()| a.count_ones()),
            "ctz_i32" => keeping_scc($i, |a: $t, ()| found(a.trailing_zeros(), <$t>::BITS)),
            "bitset0" => keeping_scc(with_old_value($i), move |index, old: $t| old & !bit(index)),
            "bitset1" => keeping_scc(with_old_value($i), move |index, old: $t| old | bit(index)),
            "bitcmp0" => with_scc($i, move |a: $t, index, _| ((), a & bit(index) == 0)),
            "bitcmp1" => with_scc($i, move |a: $t, index, _| ((), a & bit(index) != 0)),
            "movrels" | "movreld" => move_indexed::<$t>($i, $operation == "movreld"),
            operation => logic::<$t>($name, $i, operation),
        }
    }};
}

pub fn decode(name: &str, i: &mut Instruction) -> Decode {
    let Some((operation, operand_type)) = name["s_".len()..].rsplit_once('_') else {
        return unknown(name);
    };
    if let Some(predicate) = operation.strip_prefix("cmp_").and_then(Predicate::parse) {
        return match operand_type {
            "u32" => comparison::<u32>(i, predicate),
            "i32" => comparison::<i32>(i, predicate),
            "u64" => comparison::<u64>(i, predicate),
            "f32" => comparison::<f32>(i, predicate),
            "f16" => comparison::<Half>(i, predicate),
            _ => unknown(name),
        };
    }
    match operand_type {
        _ if name.contains("_f32") || name.contains("_f16") => float(name, i),
        "b32" => bitwise!(i, name, operation, u32),
        "b64" => bitwise!(i, name, operation, u64),
        _ => arithmetic(name, i),
    }
}

fn comparison<T: Lane + PartialOrd>(i: &mut Instruction, predicate: Predicate) -> Decode {
    with_scc(i, move |a: T, b: T, _| ((), predicate.holds(a, b)))
}

/// gfx11.5's and gfx12's scalar floats are the vector operations with a scalar result.
fn float(name: &str, i: &mut Instruction) -> Decode {
    if let Some(source) = i.operands.back_mut().filter(|_| name == "s_cvt_hi_f32_f16") {
        source.field = Field::HIGH;
    }
    alu::decode(i.rename(&name.replacen("s_", "v_", 1).replace("_hi_", "_")))
}

/// Two-input logic, also in the forms that combine a mask with EXEC.
fn logic<T: Lane>(name: &str, i: &mut Instruction, operation: &str) -> Decode {
    let gate = operation
        .trim_end_matches("_saveexec")
        .trim_end_matches("_wrexec");
    // The result for neither input, only a, only b, and both.
    let truth: [u64; 4] = match gate {
        "and" => [0, 0, 0, 1],
        "or" => [0, 1, 1, 1],
        "xor" => [0, 1, 1, 0],
        "nand" => [1, 1, 1, 0],
        "nor" => [1, 0, 0, 0],
        "xnor" => [1, 0, 0, 1],
        "and_not0" => [0, 0, 1, 0],
        "and_not1" => [0, 1, 0, 0],
        "or_not0" => [1, 0, 1, 1],
        "or_not1" => [1, 1, 0, 1],
        _ => return unknown(name),
    };
    let [neither, only_a, only_b, both] = truth.map(u64::wrapping_neg);
    let combine = move |a: T, b: T| {
        let (a, b) = (a.raw(), b.raw());
        T::from_raw(!a & !b & neither | a & !b & only_a | !a & b & only_b | a & b & both)
    };
    if gate == operation {
        return testing(i, combine);
    }
    let saves_old = operation.ends_with("_saveexec");
    i.operands.push_back(EXEC);
    let (to, mask, exec) = operands(i, T::KIND, T::KIND, T::KIND)?;
    Ok(step(move |wave| {
        let old = read(wave, exec);
        let new = combine(read(wave, mask), old);
        write(wave, to, if saves_old { old } else { new });
        write(wave, sgpr::EXEC, new);
        wave.set_sgpr(sgpr::SCC, (new.raw() != 0).into());
    }))
}

fn move_indexed<T: Lane>(i: &mut Instruction, indexes_destination: bool) -> Decode {
    let (to, from) = (i.sgpr()?, i.sgpr()?);
    Ok(step(move |wave| {
        let index = wave.sgpr(sgpr::M0) as u8;
        let (to, from) = if indexes_destination {
            (to.wrapping_add(index), from)
        } else {
            (to, from.wrapping_add(index))
        };
        write(wave, to, read::<T>(wave, Scalar::Register(from)));
    }))
}

/// `field` has the first bit in its low half and the width in its high half.
macro_rules! extract {
    ($t:ty) => {
        |a: $t, field: u32| {
            let unused = <$t>::BITS.saturating_sub(field >> 16 & 0x7f);
            a.wrapping_shr(field)
                .checked_shl(unused)
                .map_or(0, |bits| bits >> unused)
        }
    };
}

fn arithmetic(name: &str, i: &mut Instruction) -> Decode {
    match name {
        "s_add_u32" => with_scc(i, |a, b, _| add_with_carry(a, b, false)),
        "s_sub_u32" => with_scc(i, |a, b, _| subtract_with_borrow(a, b, false)),
        "s_addc_u32" => with_scc(i, add_with_carry),
        "s_subb_u32" => with_scc(i, subtract_with_borrow),
        "s_add_i32" => with_scc(i, |a: i32, b, _| a.overflowing_add(b)),
        "s_sub_i32" => with_scc(i, |a: i32, b, _| a.overflowing_sub(b)),
        "s_add_u64" => keeping_scc(i, u64::wrapping_add),
        "s_sub_u64" => keeping_scc(i, u64::wrapping_sub),
        "s_mul_u64" => keeping_scc(i, u64::wrapping_mul),
        "s_mul_i32" => keeping_scc(i, i32::wrapping_mul),
        "s_mul_hi_u32" => keeping_scc(i, |a: u32, b: u32| {
            ((u64::from(a) * u64::from(b)) >> 32) as u32
        }),
        "s_mul_hi_i32" => keeping_scc(i, |a: i32, b: i32| {
            ((i64::from(a) * i64::from(b)) >> 32) as i32
        }),
        "s_lshl1_add_u32" | "s_lshl2_add_u32" | "s_lshl3_add_u32" | "s_lshl4_add_u32" => {
            let shift = name.as_bytes()["s_lshl".len()] - b'0';
            with_scc(i, move |a: u32, b: u32, _| {
                let sum = (u64::from(a) << shift) + u64::from(b);
                (sum as u32, sum >> 32 != 0)
            })
        }
        "s_min_u32" => with_scc(i, |a: u32, b, _| (a.min(b), a < b)),
        "s_min_i32" => with_scc(i, |a: i32, b, _| (a.min(b), a < b)),
        "s_max_u32" => with_scc(i, |a: u32, b, _| (a.max(b), a >= b)),
        "s_max_i32" => with_scc(i, |a: i32, b, _| (a.max(b), a >= b)),
        "s_abs_i32" => testing(i, |a: i32, ()| a.wrapping_abs()),
        "s_absdiff_i32" => testing(i, |a: i32, b| a.wrapping_sub(b).wrapping_abs()),
        "s_ashr_i32" => testing(i, i32::wrapping_shr),
        "s_ashr_i64" => testing(i, i64::wrapping_shr),
        "s_bfe_u32" => testing(i, extract!(u32)),
        "s_bfe_i32" => testing(i, extract!(i32)),
        "s_bfe_u64" => testing(i, extract!(u64)),
        "s_bfe_i64" => testing(i, extract!(i64)),
        "s_sext_i32_i8" => keeping_scc(i, |a: i32, ()| i32::from(a as i8)),
        "s_sext_i32_i16" => keeping_scc(i, |a: i32, ()| i32::from(a as i16)),
        "s_clz_i32_u32" => keeping_scc(i, |a: u32, ()| found(a.leading_zeros(), 32)),
        "s_clz_i32_u64" => keeping_scc(i, |a: u64, ()| found(a.leading_zeros(), 64)),
        "s_cls_i32" => keeping_scc(i, |a: i32, ()| found((a ^ a >> 31).leading_zeros(), 32)),
        "s_cls_i32_i64" => keeping_scc(i, |a: i64, ()| found((a ^ a >> 63).leading_zeros(), 64)),
        "s_pack_ll_b32_b16" => keeping_scc(i, |a: u32, b: u32| a & 0xffff | b << 16),
        "s_pack_lh_b32_b16" => keeping_scc(i, |a: u32, b: u32| a & 0xffff | b & !0xffff),
        "s_pack_hl_b32_b16" => keeping_scc(i, |a: u32, b: u32| a >> 16 | b << 16),
        "s_pack_hh_b32_b16" => keeping_scc(i, |a: u32, b: u32| a >> 16 | b & !0xffff),
        _ => unknown(name),
    }
}
