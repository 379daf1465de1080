//! Permutations of a register's lanes, and the DPP modifier that applies one to a source.

use super::lane::Kind;
use super::step::{Decode, Step};
use super::syntax::{Instruction, Operand, Place};
use crate::machine::{sgpr, vgpr, Row, Wave, LANES};
use std::array::from_fn;

pub const MOST_LANES: usize = 2 * LANES;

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
pub fn lanes_with_source(wave: &Wave, readable: u64, source: impl Fn(usize) -> usize) -> u64 {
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
