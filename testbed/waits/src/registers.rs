//! Registers as operands name them, with all the register files in one numbering.

use std::fmt;
use std::ops::Range;

const FIRST_AGPR: u16 = 256;
const FIRST_SGPR: u16 = 512;
const VCC: u16 = FIRST_SGPR + 106;
pub const REGISTERS: usize = 640;

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Whole,
    Low,
    High,
}

/// Consecutive registers, or half of one.
#[derive(Clone, Copy, PartialEq)]
pub struct Span {
    first: u16,
    count: u16,
    pub part: Part,
}

impl Span {
    /// `None` for any word but a register that a load could write.
    pub fn parse(word: &str) -> Option<Self> {
        let (name, part) = match word.split_once('.') {
            Some((name, "l")) => (name, Part::Low),
            Some((name, "h")) => (name, Part::High),
            _ => (word, Part::Whole),
        };
        let (first, last) = match name {
            "vcc" => (VCC, VCC + 1),
            "vcc_lo" => (VCC, VCC),
            "vcc_hi" => (VCC + 1, VCC + 1),
            _ => {
                let (file, numbers) = name.split_at_checked(1)?;
                let base = match file {
                    "v" => 0,
                    "a" => FIRST_AGPR,
                    "s" => FIRST_SGPR,
                    _ => return None,
                };
                let numbers = numbers.trim_matches(['[', ']']);
                let (first, last) = numbers.split_once(':').unwrap_or((numbers, numbers));
                let number = |text: &str| Some(base + u16::from(text.parse::<u8>().ok()?));
                (number(first)?, number(last)?)
            }
        };
        let count = (last + 1).checked_sub(first)?;
        (usize::from(last) < REGISTERS).then_some(Span { first, count, part })
    }

    pub fn is_vector(self) -> bool {
        self.first < FIRST_SGPR
    }

    pub fn registers(self) -> Range<usize> {
        self.first.into()..(self.first + self.count).into()
    }

    pub fn shares_a_register(self, other: Span) -> bool {
        self.first < other.first + other.count && other.first < self.first + self.count
    }

    pub fn shares_bits(self, other: Span) -> bool {
        let whole = self.part == Part::Whole || other.part == Part::Whole;
        self.shares_a_register(other) && (whole || self.part == other.part)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (file, first) = match self.first {
            VCC.. => return formatter.write_str("vcc"),
            FIRST_SGPR.. => ('s', self.first - FIRST_SGPR),
            FIRST_AGPR.. => ('a', self.first - FIRST_AGPR),
            _ => ('v', self.first),
        };
        match (self.count, self.part) {
            (1, Part::Whole) => write!(formatter, "{file}{first}"),
            (1, Part::Low) => write!(formatter, "{file}{first}.l"),
            (1, Part::High) => write!(formatter, "{file}{first}.h"),
            (count, _) => write!(formatter, "{file}[{first}:{}]", first + count - 1),
        }
    }
}

#[derive(Clone, Default)]
pub struct RegisterSet([u64; REGISTERS / 64]);

impl RegisterSet {
    pub fn insert(&mut self, register: usize) {
        self.0[register / 64] |= 1 << (register % 64);
    }

    pub fn remove(&mut self, register: usize) {
        self.0[register / 64] &= !(1 << (register % 64));
    }

    #[inline]
    pub fn intersects(&self, other: &Self) -> bool {
        let both = self.0.iter().zip(&other.0).map(|(a, b)| a & b);
        both.fold(0, |any, word| any | word) != 0
    }
}
