//! Operations in which a lane sees another lane, or its own position.

use super::lane::Kind;
use super::syntax::{Instruction, Operand, Place};
use super::{plain, sequence, step, unknown, Decode, Step};
use crate::machine::{sgpr, vgpr, Row, Wave, LANES};
use std::array::from_fn;

const MOST_LANES: usize = 2 * LANES;

/// Sets each lane of `to` that is in `writes` to lane `source(lane)` of `from`, or to zero where
/// that is not in `readable`.
#[inline]
pub fn gather(
    wave: &mut Wave,
    to: usize,
    from: usize,
    readable: u64,
    writes: u64,
    source: impl Fn(usize) -> usize,
) {
    let mut values = [0; MOST_LANES];
    for half in wave.each_half() {
        let mut row = Row::default();
        row.blend(&wave.vgprs[half][from], (readable >> (half * LANES)) as u32);
        values[half * LANES..][..LANES].copy_from_slice(&row.0);
    }
    for half in wave.each_half() {
        let row = Row(from_fn(|lane| {
            values
                .get(source(half * LANES + lane))
                .copied()
                .unwrap_or(0)
        }));
        wave.vgprs[half][to].blend(&row, (writes >> (half * LANES)) as u32);
    }
}

/// The lanes whose source is in `readable`.
fn lanes_with_source(wave: &Wave, readable: u64, source: impl Fn(usize) -> usize) -> u64 {
    (0..wave.lanes()).fold(0, |lanes, lane| {
        lanes | (readable.checked_shr(source(lane) as u32).unwrap_or(0) & 1) << lane
    })
}

type SourceLane = Box<dyn Fn(i64) -> Option<i64>>;

/// A data-parallel primitive: a permutation of an operation's first source.
pub struct Dpp {
    register: usize,
    rows: usize,
    /// `MOST_LANES` where a lane has no source.
    sources: [u8; MOST_LANES],
    enabled: u64,
    reads_inactive: bool,
    /// Whether a lane with no source reads zero, rather than sitting out.
    reads_zero: bool,
}

impl Dpp {
    /// If the instruction has DPP, points `operand` at the permuted copy.
    pub fn take(i: &mut Instruction, operand: &mut Operand, kind: Kind) -> Decode<Option<Self>> {
        let eights = i.list("dpp8");
        let reads_zero = eights.is_some() || i.flag("bound_ctrl");
        let source: SourceLane = match eights {
            Some(order) => {
                Box::new(move |lane| Some(lane & !7 | i64::from(*order.get(lane as usize % 8)?)))
            }
            None => match Self::pattern(i)? {
                Some(pattern) => pattern,
                None => return Ok(None),
            },
        };
        let rows = i.number("row_mask")?.unwrap_or(15);
        let banks = i.number("bank_mask")?.unwrap_or(15);
        let enabled = |lane: usize| (rows >> (lane / 16) & banks >> (lane / 4 % 4) & 1) as u64;
        let register = operand.vgpr()?;
        operand.place = Place::Vgpr(vgpr::PERMUTED);
        Ok(Some(Dpp {
            register,
            rows: kind.rows(),
            sources: from_fn(|lane| source(lane as i64).unwrap_or(MOST_LANES as i64) as u8),
            enabled: (0..MOST_LANES).fold(0, |mask, lane| mask | enabled(lane) << lane),
            reads_inactive: i.number("fi")? == Some(1),
            reads_zero,
        }))
    }

    fn pattern(i: &mut Instruction) -> Decode<Option<SourceLane>> {
        type Pattern = fn(i64, i64) -> Option<i64>;
        const PATTERNS: [(&str, Pattern); 13] = [
            ("row_shl", |lane, n| {
                (lane % 16 + n < 16).then_some(lane + n)
            }),
            ("row_shr", |lane, n| (lane % 16 >= n).then_some(lane - n)),
            ("row_ror", |lane, n| Some(lane & !15 | (lane - n) & 15)),
            ("row_share", |lane, n| Some(lane & !15 | n)),
            ("row_newbcast", |lane, n| Some(lane & !15 | n)),
            ("row_xmask", |lane, n| Some(lane ^ n)),
            ("row_mirror", |lane, _| Some(lane ^ 15)),
            ("row_half_mirror", |lane, _| Some(lane ^ 7)),
            ("row_bcast", |lane, n| (lane > n).then_some((lane & !n) - 1)),
            ("wave_shl", |lane, _| (lane < 63).then_some(lane + 1)),
            ("wave_shr", |lane, _| (lane > 0).then_some(lane - 1)),
            ("wave_rol", |lane, _| Some((lane + 1) & 63)),
            ("wave_ror", |lane, _| Some((lane - 1) & 63)),
        ];
        if let Some(order) = i.list("quad_perm") {
            return Ok(Some(Box::new(move |lane| {
                Some(lane & !3 | i64::from(*order.get(lane as usize % 4)?))
            })));
        }
        for (name, pattern) in PATTERNS {
            let argument = if name.ends_with("mirror") {
                i.flag(name).then_some(0)
            } else {
                i.number(name)?
            };
            if let Some(argument) = argument {
                return Ok(Some(Box::new(move |lane| pattern(lane, argument))));
            }
        }
        Ok(None)
    }

    pub fn around(self, operation: Step) -> Step {
        Box::new(move |wave, group| {
            let exec = wave.mask(sgpr::EXEC);
            let readable = if self.reads_inactive { u64::MAX } else { exec };
            let source = |lane: usize| usize::from(self.sources[lane % MOST_LANES]);
            for row in 0..self.rows {
                gather(
                    wave,
                    vgpr::PERMUTED + row,
                    self.register + row,
                    readable,
                    u64::MAX,
                    source,
                );
            }
            let has_value = if self.reads_zero {
                u64::MAX
            } else {
                lanes_with_source(wave, readable, source)
            };
            let narrowed = exec & self.enabled & has_value;
            wave.set_mask(sgpr::EXEC, narrowed);
            operation(wave, group)?;
            // A v_cmpx has made its own EXEC.
            if wave.mask(sgpr::EXEC) == narrowed {
                wave.set_mask(sgpr::EXEC, exec);
            }
            Ok(())
        })
    }
}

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
            let copy = |operands| plain(i.derive(&name.replace("swap", "mov"), operands, false));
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
