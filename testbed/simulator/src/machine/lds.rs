//! A workgroup's local data share, with the bounds and race checks on it.

use super::{lanes_of, Access, Fault, Row};
use crate::allocations::POISON;
use crate::config::CONFIG;

pub const LDS_BYTES: usize = 64 << 10;
const WORDS: usize = LDS_BYTES / 4;
/// The hardware allocates LDS in blocks of this size.
const GRANULE: usize = 512;

/// Who touched a word since the last barrier. Each field has a byte for each byte of the word,
/// which holds 0 for nobody, a wave's index plus 1, or 0xff for several waves.
#[derive(Clone, Copy, Default)]
struct Touches {
    interval: u32,
    by_access: [u32; 3],
}

pub struct Lds {
    /// In `u64`s, to align atomics.
    memory: Vec<u64>,
    touches: Vec<Touches>,
    size: u64,
    /// Counts the spans between barriers, so that old touches need no clearing.
    interval: u32,
    strict: bool,
    finds_races: bool,
}

impl Default for Lds {
    fn default() -> Self {
        Lds {
            memory: vec![0; LDS_BYTES / 8],
            touches: vec![Touches::default(); WORDS],
            size: 0,
            interval: 0,
            strict: false,
            finds_races: false,
        }
    }
}

impl Lds {
    pub fn start_workgroup(&mut self, size: usize, strict: bool, waves: usize) {
        self.size = if strict {
            size
        } else {
            size.next_multiple_of(GRANULE)
        } as u64;
        self.strict = strict;
        self.finds_races = strict && waves > 1;
        if CONFIG.checks {
            self.memory[..size.div_ceil(8)].fill(u64::from(POISON) << 32 | u64::from(POISON));
        }
        self.pass_barrier();
    }

    pub fn pass_barrier(&mut self) {
        self.interval = self.interval.wrapping_add(1);
        if self.interval == 0 {
            self.touches.fill(Touches::default());
        }
    }

    pub fn base(&mut self) -> u64 {
        self.memory.as_mut_ptr() as u64
    }

    /// Returns the active lanes that are out of range, which read zero and write nothing.
    #[inline(always)]
    pub fn check(
        &mut self,
        offsets: &Row,
        active: u32,
        size: u64,
        access: Access,
        wave: u8,
    ) -> Result<u32, Fault> {
        let highest = offsets
            .0
            .iter()
            .fold(0, |highest, &offset| offset.max(highest));
        if u64::from(highest) + size <= self.size && !self.finds_races {
            return Ok(0);
        }
        self.check_each(offsets, active, size, access, wave)
    }

    fn check_each(
        &mut self,
        offsets: &Row,
        active: u32,
        size: u64,
        access: Access,
        wave: u8,
    ) -> Result<u32, Fault> {
        let inside = self
            .size
            .checked_sub(size)
            .map_or(0, |last| offsets.at_most(last as u32));
        let outside = active & !inside;
        if let Some(lane) = lanes_of(outside).next().filter(|_| self.strict) {
            return Err(format!(
                "bad access: {size}-byte {access} at offset {} of {} bytes of LDS",
                offsets.0[lane], self.size
            )
            .into());
        }
        if self.finds_races {
            let mut previous = u32::MAX;
            for offset in lanes_of(active).map(|lane| offsets.0[lane]) {
                if offset != previous {
                    self.touch(offset as usize, size as usize, access, wave)?;
                }
                previous = offset;
            }
        }
        Ok(outside)
    }

    #[inline]
    fn touch(&mut self, start: usize, size: usize, access: Access, wave: u8) -> Result<(), Fault> {
        let me = (u32::from(wave) + 1) * 0x0101_0101;
        let end = start + size;
        for word in start / 4..end.div_ceil(4) {
            let bytes = u32::MAX << (8 * start.saturating_sub(4 * word))
                & u32::MAX >> (8 * (4 * word + 4).saturating_sub(end));
            let touches = &mut self.touches[word % WORDS];
            if touches.interval != self.interval {
                *touches = Touches {
                    interval: self.interval,
                    by_access: [0; 3],
                };
            }
            for earlier in [Access::Read, Access::Write, Access::Atomic] {
                let waves = touches.by_access[earlier as usize] & bytes;
                let others = if waves == 0 {
                    0
                } else {
                    nonzero_bytes(waves) & nonzero_bytes(waves ^ me)
                };
                if others != 0 && (earlier != access || access == Access::Write) {
                    return Err(race(word, waves, others, access, earlier));
                }
                if earlier == access {
                    touches.by_access[access as usize] |= me & bytes | others;
                }
            }
        }
        Ok(())
    }
}

/// 0xff in each byte that is not zero.
#[inline(always)]
fn nonzero_bytes(word: u32) -> u32 {
    let high_bits = (((word & 0x7f7f_7f7f) + 0x7f7f_7f7f) | word) & 0x8080_8080;
    (high_bits >> 7) * 0xff
}

#[cold]
fn race(word: usize, waves: u32, others: u32, access: Access, earlier: Access) -> Fault {
    let byte = others.trailing_zeros() as usize / 8;
    let other = match waves.to_le_bytes()[byte] {
        0xff => "several waves".into(),
        number => format!("wave {}", number - 1),
    };
    format!(
        "LDS race: no barrier between this {access} of offset {} and the {earlier} by {other}",
        4 * word + byte
    )
    .into()
}
