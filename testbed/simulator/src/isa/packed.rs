//! VOP3P: packed pairs, mixed precision and dot products.

use super::lane::{Bf16Pair, F16Pair, Half, Kind};
use super::step::{sequence, step, unknown, Decode};
use super::syntax::{Field, Instruction, Operand, Place, Scalar};
use super::{alu, inexact};
use crate::machine::vgpr;
use crate::target::Family;
use half::{bf16, f16};

pub fn decode(name: &str, i: &mut Instruction) -> Decode {
    match name.strip_prefix("v_pk_") {
        Some(operation) => pairwise(&format!("v_{operation}"), i),
        None => mixed_precision(name, i),
    }
}

/// Runs the unpacked operation twice.
fn pairwise(operation: &str, i: &mut Instruction) -> Decode {
    let wide = operation.ends_with("32");
    let destination = i.vgpr()?;
    let sources: Vec<Operand> = i.operands.drain(..).collect();
    let clamp = i.flag("clamp");
    let picks_high = [i.bits("op_sel", false), i.bits("op_sel_hi", true)];
    let negates = [i.bits("neg_lo", false), i.bits("neg_hi", false)];
    // The second run must still see the old value of what the first one writes.
    let overlaps = sources.iter().any(|source| {
        matches!(source.place, Place::Vgpr(register) if register == destination || wide && register + 1 == destination)
    });
    let low_result = if overlaps { vgpr::SPARE } else { destination };

    let mut steps = Vec::new();
    for part in 0..2 {
        let mut operands = vec![match (part, wide) {
            (0, _) => Operand::at(Place::Vgpr(low_result)),
            (_, true) => Operand::at(Place::Vgpr(destination + 1)),
            (_, false) => Operand {
                field: Field::HIGH,
                ..Operand::at(Place::Vgpr(low_result))
            },
        }];
        for (index, source) in sources.iter().enumerate() {
            // v_pk_mov_b32 takes one half of its result from each source.
            let moves = operation == "v_mov_b32";
            if !moves || index == part {
                let high = picks_high[if moves { 0 } else { part }][index];
                let element = element(*source, high, wide, operation.ends_with("f16"))?;
                operands.push(Operand {
                    negate: negates[part][index],
                    ..element
                });
            }
        }
        steps.push(alu::decode(i.derive(operation, operands, clamp))?);
    }
    if overlaps {
        steps.push(step(move |wave| wave.copy_vgpr(destination, vgpr::SPARE)));
    }
    Ok(sequence(steps))
}

fn element(source: Operand, high: bool, wide: bool, is_f16: bool) -> Decode<Operand> {
    let place = match source.place {
        Place::Vgpr(register) => Place::Vgpr(register + usize::from(high && wide)),
        _ => match source.scalar(if is_f16 { Kind::F16Pair } else { Kind::B32 })? {
            Scalar::Register(register) => Place::Sgpr(register + u8::from(high && wide)),
            Scalar::Constant(bits) => Place::Literal(if high && wide { bits >> 32 } else { bits }),
        },
    };
    let field = if high && !wide {
        Field::HIGH
    } else {
        Field::WHOLE
    };
    Ok(Operand {
        field,
        ..Operand::at(place)
    })
}

fn mixed_precision(name: &str, i: &mut Instruction) -> Decode {
    let (high, is_f16) = (i.bits("op_sel", false), i.bits("op_sel_hi", false));
    for (index, source) in i.operands.iter_mut().skip(1).take(3).enumerate() {
        source.widen = is_f16[index];
        if is_f16[index] && high[index] {
            source.field = Field::HIGH;
        }
    }
    if name == "v_fma_mix_f32" {
        return i.ternary(f32::mul_add);
    }
    if let Some(result) = i.operands.front_mut().filter(|_| name == "v_fma_mixhi_f16") {
        result.field = Field::HIGH;
    }
    i.ternary(|a: f32, b, c| Half(a.mul_add(b, c)))
}

pub fn dot(name: &str, i: &mut Instruction) -> Decode {
    let is_float = name.ends_with("f16");
    let (low, high) = (i.bits("neg_lo", false), i.bits("neg_hi", false));
    let sign = |negate: bool| if negate { -1.0 } else { 1.0 };
    let signs = [
        sign(low[0] != low[1]),
        sign(high[0] != high[1]),
        sign(low[2]),
    ];
    // gfx90a flushes denormal inputs.
    let smallest = if i.family == Family::Cdna2 {
        f16::MIN_POSITIVE.into()
    } else {
        0.0
    };
    let input = move |value: f32| f64::from(if value.abs() < smallest { 0.0 } else { value });
    let is_inexact = inexact::applies(i.family);
    let sum = move |a: [f32; 2], b: [f32; 2], c: f32| {
        let product = |part: usize| input(a[part]) * input(b[part]) * signs[part];
        let sum = (product(0) + product(1) + f64::from(c) * signs[2]) as f32;
        inexact::spoil(sum, if is_inexact { product(0) } else { 0. })
    };
    // For the `iu` forms, `neg_lo` says which sources are signed.
    let signed = match name.rsplit('_').next() {
        Some("iu8" | "iu4") => [low[0], low[1]],
        Some(element) => [element.starts_with('i'); 2],
        None => return unknown(name),
    };
    match name {
        "v_dot2_f32_f16" => {
            i.ternary(move |a: F16Pair, b: F16Pair, c| sum(a.values(), b.values(), c))
        }
        "v_dot2_f32_bf16" => {
            i.ternary(move |a: Bf16Pair, b: Bf16Pair, c| sum(a.values(), b.values(), c))
        }
        "v_dot2_f16_f16" => {
            i.ternary(move |a: F16Pair, b: F16Pair, c: Half| Half(sum(a.values(), b.values(), c.0)))
        }
        "v_dot2_bf16_bf16" => i.ternary(move |a: Bf16Pair, b: Bf16Pair, c: u16| {
            bf16::from_f32(sum(a.values(), b.values(), bf16::from_bits(c).into())).to_bits()
        }),
        _ if is_float => unknown(name),
        "v_dot2_i32_i16" | "v_dot2_u32_u16" => integer_dot::<16>(i, signed),
        "v_dot4_i32_i8" | "v_dot4_u32_u8" | "v_dot4_i32_iu8" => integer_dot::<8>(i, signed),
        "v_dot8_i32_i4" | "v_dot8_u32_u4" | "v_dot8_i32_iu4" => integer_dot::<4>(i, signed),
        _ => unknown(name),
    }
}

fn integer_dot<const BITS: u32>(i: &mut Instruction, signed: [bool; 2]) -> Decode {
    let masks = signed.map(|signed| if signed { -1 } else { (1 << BITS) - 1 });
    let products = move |a: i32, b: i32| {
        (0..32 / BITS).map(move |index| {
            let element = |word: i32, mask: i32| word << (index * BITS) >> (32 - BITS) & mask;
            (element(a, masks[0]), element(b, masks[1]))
        })
    };
    if !i.flag("clamp") {
        return i.ternary(move |a, b, c: i32| {
            products(a, b).fold(c, |sum, (a, b)| sum.wrapping_add(a.wrapping_mul(b)))
        });
    }
    let unsigned = i.name.contains("_u32_");
    i.ternary(move |a, b, c: i32| {
        let sum: i64 = products(a, b)
            .map(|(a, b)| i64::from(a) * i64::from(b))
            .sum();
        if unsigned {
            (sum + i64::from(c as u32)).min(u32::MAX.into()) as i32
        } else {
            (sum + i64::from(c)).clamp(i32::MIN.into(), i32::MAX.into()) as i32
        }
    })
}
