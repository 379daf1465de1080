//! Operations in which a lane sees another lane, or its own position.

use super::alu;
use super::dpp::{gather, lanes_with_source, MOST_LANES};
use super::lane::Kind;
use super::step::{sequence, step, unknown, Decode};
use super::syntax::{Instruction, Operand, Place};
use crate::machine::{sgpr, vgpr, Row, LANES};
use std::array::from_fn;

pub fn handles(name: &str) -> bool {
    name.contains("lane") || name.starts_with("v_mbcnt_") || name.starts_with("v_swap_")
}

pub fn decode(name: &str, i: &mut Instruction) -> Decode {
    Ok(match name {
        "v_readfirstlane_b32" => {
            let (to, from) = (i.sgpr()?, i.vgpr()?);
            step(move |wave| {
                let value = *wave.lane(
                    from,
                    wave.mask(sgpr::EXEC).trailing_zeros() as usize % MOST_LANES,
                );
                wave.set_sgpr(to, value);
            })
        }
        "v_readlane_b32" => {
            let (to, from, lane) = (i.sgpr()?, i.vgpr()?, i.scalar(Kind::B32)?);
            step(move |wave| {
                let value = *wave.lane(from, lane.word(wave) as usize % wave.lanes());
                wave.set_sgpr(to, value);
            })
        }
        "v_writelane_b32" => {
            let (to, value, lane) = (i.vgpr()?, i.scalar(Kind::B32)?, i.scalar(Kind::B32)?);
            step(move |wave| {
                *wave.lane(to, lane.word(wave) as usize % wave.lanes()) = value.word(wave)
            })
        }
        "v_permlane16_b32" | "v_permlanex16_b32" => {
            permute_rows(i, if name.contains('x') { 16 } else { 0 })?
        }
        "v_permlane64_b32" => {
            let (to, from) = (i.vgpr()?, i.vgpr()?);
            step(move |wave| {
                if wave.halves == 2 {
                    gather(wave, to, from, u64::MAX, wave.mask(sgpr::EXEC), |lane| {
                        lane ^ LANES
                    });
                }
            })
        }
        "v_mbcnt_lo_u32_b32" | "v_mbcnt_hi_u32_b32" => {
            let first = if name.contains("_hi_") { LANES } else { 0 };
            let lower_lanes = |lane: usize| ((1u64 << lane) - 1).wrapping_shr(first as u32) as u32;
            let masks = [0, LANES].map(|base| Row(from_fn(|lane| lower_lanes(base + lane))));
            i.operands.push_back(Operand::at(Place::Vgpr(vgpr::SPARE)));
            sequence(vec![
                step(move |wave| [wave.vgprs[0][vgpr::SPARE], wave.vgprs[1][vgpr::SPARE]] = masks),
                i.ternary(|bits: u32, base, lower: u32| {
                    (bits & lower).count_ones().wrapping_add(base)
                })?,
            ])
        }
        "v_swap_b32" | "v_swap_b16" => {
            let (a, b, spare) = (
                i.operand()?,
                i.operand()?,
                Operand::at(Place::Vgpr(vgpr::SPARE)),
            );
            let copy =
                |operands| alu::decode(i.derive(&name.replace("swap", "mov"), operands, false));
            sequence(
                [[spare, a], [a, b], [b, spare]]
                    .into_iter()
                    .map(copy)
                    .collect::<Decode<_>>()?,
            )
        }
        _ => return unknown(name),
    })
}

/// Each lane picks from its own row of 16, or with `flip`, from the neighbouring row.
fn permute_rows(i: &mut Instruction, flip: usize) -> Decode {
    let (to, from) = (i.vgpr()?, i.vgpr()?);
    let (low, high) = (i.scalar(Kind::B32)?, i.scalar(Kind::B32)?);
    let [reads_inactive, reads_zero, ..] = i.bits("op_sel", false);
    Ok(step(move |wave| {
        let selectors = u64::from(low.word(wave)) | u64::from(high.word(wave)) << 32;
        let source =
            |lane: usize| (lane & !15 ^ flip) | (selectors >> (lane % 16 * 4) & 15) as usize;
        let exec = wave.mask(sgpr::EXEC);
        let readable = if reads_inactive { u64::MAX } else { exec };
        let has_value = if reads_zero {
            u64::MAX
        } else {
            lanes_with_source(wave, readable, source)
        };
        gather(wave, to, from, readable, exec & has_value, source);
    }))
}
