//! Moves data between registers and host addresses, for every kind of memory instruction.

use super::atomic::Atomic;
use super::syntax::Field;
use crate::machine::{lanes_of, Access, Fault, Group, Row, LANES};
use crate::target::Family;
use kernel_cost::LdsAccess;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

pub type Addresses = [u64; LANES];

#[derive(Clone, Copy)]
pub struct Width {
    pub bytes: u64,
    signed: bool,
    /// The part of the register that a narrow access uses.
    field: Field,
    /// The bits of the register that a load leaves as they were.
    kept: u32,
}

impl Width {
    pub const WORD: Width = Width {
        bytes: 4,
        signed: false,
        field: Field::WHOLE,
        kept: 0,
    };

    /// `name` is what follows `load_` or `store_`: `b64`, `d16_hi_u8` or `u8_d16_hi`.
    pub fn parse(name: &str, family: Family) -> Option<Self> {
        let mut width = Width {
            bytes: 0,
            ..Width::WORD
        };
        for part in name.split('_') {
            match part.split_at_checked(1)? {
                ("d", "16") => width.field = Field::LOW,
                ("h", "i") => width.field = Field::HIGH,
                (sign @ ("b" | "u" | "i"), bits) => {
                    width.signed = sign == "i";
                    width.bytes = bits.parse::<u64>().ok()? / 8;
                }
                _ => return None,
            }
        }
        // With SRAM ECC, which the simulated gfx9 cards have on, a load writes the whole register.
        width.kept = if family.is_gfx9() {
            0
        } else {
            !width.field.mask()
        };
        (width.bytes > 0).then_some(width)
    }

    pub fn words(self) -> usize {
        self.bytes.div_ceil(4) as usize
    }

    /// Extends the low bytes of `word` to 32 bits.
    #[inline(always)]
    pub fn extend(self, word: u32) -> u32 {
        let unused = 32 - 8 * self.bytes.min(4);
        if self.signed {
            ((word << unused) as i32 >> unused) as u32
        } else {
            word << unused >> unused
        }
    }
}

#[derive(Clone, Copy)]
pub enum Transfer {
    Load {
        to: usize,
        width: Width,
    },
    Store {
        from: usize,
        width: Width,
    },
    Atomic {
        atomic: Atomic,
        data: usize,
        comparand: usize,
        old_to: Option<usize>,
    },
}

impl Transfer {
    pub fn bytes(&self) -> u64 {
        match self {
            Transfer::Load { width, .. } | Transfer::Store { width, .. } => width.bytes,
            Transfer::Atomic { atomic, .. } => atomic.bytes,
        }
    }

    pub fn access(&self) -> Access {
        match self {
            Transfer::Load { .. } => Access::Read,
            Transfer::Store { .. } => Access::Write,
            Transfer::Atomic { .. } => Access::Atomic,
        }
    }

    /// One word of a load or store of several.
    pub fn word(self, index: usize) -> Self {
        match self {
            Transfer::Load { to, .. } => Transfer::Load {
                to: to + index,
                width: Width::WORD,
            },
            Transfer::Store { from, .. } => Transfer::Store {
                from: from + index,
                width: Width::WORD,
            },
            atomic => atomic,
        }
    }

    pub fn with_global(
        &self,
        rows: &mut [Row],
        group: &mut Group,
        addresses: &Addresses,
        active: u32,
    ) -> Result<(), Fault> {
        group
            .global
            .check_lanes(addresses, active, self.bytes(), self.access())?;
        let bytes = self.bytes() * u64::from(active.count_ones());
        if self.access() != Access::Write {
            group.counters.bytes_read += bytes;
        }
        if self.access() != Access::Read {
            group.counters.bytes_written += bytes;
        }
        if let Some(recorder) = &mut group.recorder {
            let stores = self.access() != Access::Read;
            recorder.touch_global(addresses, active, self.bytes(), stores);
        }
        // SAFETY: just checked.
        unsafe { self.apply(rows, |lane| addresses[lane], active) }
    }

    #[inline]
    pub fn with_lds(
        &self,
        rows: &mut [Row],
        group: &mut Group,
        offsets: &Row,
        active: u32,
        wave: u8,
    ) -> Result<(), Fault> {
        let outside = group
            .lds
            .check(offsets, active, self.bytes(), self.access(), wave)?;
        if let Some(recorder) = &mut group.recorder {
            let access = match self.access() {
                Access::Read => LdsAccess::Read,
                Access::Write => LdsAccess::Write,
                Access::Atomic => LdsAccess::Atomic,
            };
            recorder.touch_lds(&offsets.0, active, self.bytes(), access);
        }
        let base = group.lds.base();
        // SAFETY: just checked.
        unsafe { self.apply_at(rows, base, offsets, active & !outside)? };
        self.out_of_range(rows, outside);
        Ok(())
    }

    /// What the hardware does for lanes that fail a range check: they read zero.
    #[inline]
    pub fn out_of_range(&self, rows: &mut [Row], lanes: u32) {
        let (first, words, kept) = match *self {
            _ if lanes == 0 => return,
            Transfer::Load { to, width } => (to, width.words(), width.kept),
            Transfer::Atomic {
                atomic,
                old_to: Some(to),
                ..
            } => (to, atomic.bytes as usize / 4, 0),
            _ => return,
        };
        for row in &mut rows[first..first + words] {
            row.blend(&Row(row.0.map(|word| word & kept)), lanes);
        }
    }

    /// # Safety
    /// Each active lane's offset from `base` is valid for `self.bytes()`.
    #[inline]
    pub unsafe fn apply_at(
        &self,
        rows: &mut [Row],
        base: u64,
        offsets: &Row,
        active: u32,
    ) -> Result<(), Fault> {
        self.apply(rows, |lane| base + u64::from(offsets.0[lane]), active)
    }

    #[inline]
    unsafe fn apply(
        &self,
        rows: &mut [Row],
        address: impl Fn(usize) -> u64,
        active: u32,
    ) -> Result<(), Fault> {
        match *self {
            Transfer::Load { to, width } => match width.bytes {
                1 => load_narrow::<u8>(&mut rows[to], address, active, width),
                2 => load_narrow::<u16>(&mut rows[to], address, active, width),
                4 => load::<1>(&mut rows[to..], address, active),
                8 => load::<2>(&mut rows[to..], address, active),
                12 => load::<3>(&mut rows[to..], address, active),
                _ => load::<4>(&mut rows[to..], address, active),
            },
            Transfer::Store { from, width } => {
                let narrow = |lane: usize| rows[from].0[lane] >> width.field.shift;
                match width.bytes {
                    1 => each_lane(active, |lane| {
                        *(address(lane) as *mut u8) = narrow(lane) as u8
                    }),
                    2 => each_lane(active, |lane| {
                        (address(lane) as *mut u16).write_unaligned(narrow(lane) as u16)
                    }),
                    4 => store::<1>(&rows[from..], address, active),
                    8 => store::<2>(&rows[from..], address, active),
                    12 => store::<3>(&rows[from..], address, active),
                    _ => store::<4>(&rows[from..], address, active),
                }
            }
            Transfer::Atomic {
                atomic,
                data,
                comparand,
                old_to,
            } => {
                let words = atomic.bytes as usize / 4;
                for lane in lanes_of(active) {
                    let value = |first: usize| {
                        (0..words)
                            .map(|word| u64::from(rows[first + word].0[lane]) << (32 * word))
                            .sum()
                    };
                    let old = update(atomic, address(lane), value(data), value(comparand))?;
                    for (word, register) in
                        old_to.into_iter().flat_map(|to| to..to + words).enumerate()
                    {
                        rows[register].0[lane] = (old >> (32 * word)) as u32;
                    }
                }
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn each_lane(active: u32, visit: impl FnMut(usize)) {
    if active == u32::MAX {
        (0..LANES).for_each(visit);
    } else {
        lanes_of(active).for_each(visit);
    }
}

/// Two words that move at once, as on the hardware. RCCL puts data in one and a flag in the other.
#[repr(C, packed)]
struct Pair(u64);

unsafe fn load<const WORDS: usize>(rows: &mut [Row], address: impl Fn(usize) -> u64, active: u32) {
    let rows = &mut rows[..WORDS];
    each_lane(active, |lane| {
        let from = address(lane) as *const Pair;
        for pair in 0..WORDS / 2 {
            let Pair(both) = from.add(pair).read_volatile();
            rows[2 * pair].0[lane] = both as u32;
            rows[2 * pair + 1].0[lane] = (both >> 32) as u32;
        }
        if WORDS % 2 == 1 {
            rows[WORDS - 1].0[lane] = from.add(WORDS / 2).cast::<u32>().read_unaligned();
        }
    });
}

unsafe fn load_narrow<T: Into<u32>>(
    row: &mut Row,
    address: impl Fn(usize) -> u64,
    active: u32,
    width: Width,
) {
    let mut loaded = Row::default();
    each_lane(active, |lane| {
        loaded.0[lane] = (address(lane) as *const T).read_unaligned().into()
    });
    let mask = width.field.mask();
    for (new, old) in loaded.0.iter_mut().zip(&row.0) {
        *new = width.extend(*new) << width.field.shift & mask | old & width.kept;
    }
    row.blend(&loaded, active);
}

unsafe fn store<const WORDS: usize>(rows: &[Row], address: impl Fn(usize) -> u64, active: u32) {
    let rows = &rows[..WORDS];
    each_lane(active, |lane| {
        let (to, word) = (address(lane) as *mut Pair, |at: usize| rows[at].0[lane]);
        for pair in 0..WORDS / 2 {
            let both = u64::from(word(2 * pair)) | u64::from(word(2 * pair + 1)) << 32;
            to.add(pair).write_volatile(Pair(both));
        }
        if WORDS % 2 == 1 {
            (to.add(WORDS / 2).cast::<u32>()).write_unaligned(word(WORDS - 1));
        }
    });
}

unsafe fn update(atomic: Atomic, address: u64, data: u64, comparand: u64) -> Result<u64, Fault> {
    if !address.is_multiple_of(atomic.bytes) {
        return Err(format!(
            "bad access: misaligned {}-byte atomic at {address:#x}",
            atomic.bytes
        )
        .into());
    }
    let new = |old| (atomic.update)(old, data, comparand);
    let (Ok(old) | Err(old)) = match atomic.bytes {
        4 => AtomicU32::from_ptr(address as _)
            .fetch_update(SeqCst, SeqCst, |old| Some(new(old.into()) as u32))
            .map(u64::from)
            .map_err(u64::from),
        _ => AtomicU64::from_ptr(address as _).fetch_update(SeqCst, SeqCst, |old| Some(new(old))),
    };
    Ok(old)
}
