//! The disassembler's text, split into operands and modifiers that decoders take one by one.

use super::lane::Kind;
use super::step::Decode;
use crate::machine::{sgpr, vgpr, Wave, LDS_APERTURE, SCRATCH_APERTURE};
use crate::target::Family;
use half::f16;
use std::collections::VecDeque;

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Vgpr(usize),
    Sgpr(u8),
    /// An inline constant, printed in decimal.
    Integer(i64),
    Float(f64),
    /// Bits that follow the instruction, printed in hexadecimal.
    Literal(u64),
    /// `off` or `null`.
    Nowhere,
}

/// The bits of a register that an operand names.
#[derive(Clone, Copy, PartialEq)]
pub struct Field {
    pub shift: u8,
    pub bits: u8,
}

impl Field {
    pub const WHOLE: Field = Field { shift: 0, bits: 32 };
    pub const LOW: Field = Field { shift: 0, bits: 16 };
    pub const HIGH: Field = Field {
        shift: 16,
        bits: 16,
    };

    pub fn mask(self) -> u32 {
        (u32::MAX >> (32 - self.bits)) << self.shift
    }
}

#[derive(Clone, Copy)]
pub struct Operand {
    pub place: Place,
    pub field: Field,
    pub sign_extend: bool,
    /// An f16 where the operation takes an f32.
    pub widen: bool,
    pub absolute: bool,
    pub negate: bool,
}

/// A value that is the same in every lane.
#[derive(Clone, Copy)]
pub enum Scalar {
    Register(u8),
    Constant(u64),
}

impl Scalar {
    #[inline(always)]
    pub fn word(self, wave: &Wave) -> u32 {
        match self {
            Scalar::Register(register) => wave.sgpr(register),
            Scalar::Constant(value) => value as u32,
        }
    }

    #[inline(always)]
    pub fn pair(self, wave: &Wave) -> u64 {
        match self {
            Scalar::Register(register) => wave.sgpr_pair(register),
            Scalar::Constant(value) => value,
        }
    }
}

pub const VCC: Operand = Operand::at(Place::Sgpr(sgpr::VCC));
pub const EXEC: Operand = Operand::at(Place::Sgpr(sgpr::EXEC));

impl Operand {
    pub const fn at(place: Place) -> Self {
        Operand {
            place,
            field: Field::WHOLE,
            sign_extend: false,
            widen: false,
            absolute: false,
            negate: false,
        }
    }

    pub fn vgpr(&self) -> Decode<usize> {
        match self.place {
            Place::Vgpr(register) => Ok(register),
            _ => Err("expected a vector register".into()),
        }
    }

    pub fn sgpr(&self) -> Decode<u8> {
        match self.place {
            Place::Sgpr(register) => Ok(register),
            Place::Nowhere => Ok(sgpr::SINK),
            _ => Err("expected a scalar register".into()),
        }
    }

    /// A constant's bits depend on the type that the instruction reads it as.
    pub fn scalar(&self, kind: Kind) -> Decode<Scalar> {
        Ok(Scalar::Constant(match (self.place, kind) {
            (Place::Vgpr(_), _) => return Err("expected a scalar operand".into()),
            (Place::Sgpr(register), _) => return Ok(Scalar::Register(register)),
            (Place::Nowhere, _) => 0,
            (Place::Integer(value), _) => value as u64,
            (Place::Literal(bits), Kind::F64) if bits >> 32 == 0 => bits << 32,
            (Place::Literal(bits), Kind::I64) if bits >> 32 == 0 => bits as i32 as u64,
            (Place::Literal(bits), _) => bits,
            (Place::Float(value), Kind::B16 | Kind::F16 | Kind::F16Pair) => {
                f16::from_f64(value).to_bits().into()
            }
            // The hardware truncates 1/2π here.
            (Place::Float(value), Kind::Bf16Pair) => ((value as f32).to_bits() >> 16).into(),
            (Place::Float(value), Kind::B64 | Kind::I64 | Kind::F64) => value.to_bits(),
            (Place::Float(value), _) => (value as f32).to_bits().into(),
        }))
    }

    fn parse(text: &str) -> Option<Self> {
        let inside = |open, close| text.strip_prefix(open)?.strip_suffix(close);
        if let Some(place) = constant(text).or_else(|| register(text)) {
            Some(Operand::at(place))
        } else if let Some(inner) = text.strip_prefix('-').or_else(|| inside("neg(", ")")) {
            Some(Operand {
                negate: true,
                ..Self::parse(inner)?
            })
        } else if let Some(inner) = inside("|", "|").or_else(|| inside("abs(", ")")) {
            Some(Operand {
                absolute: true,
                ..Self::parse(inner)?
            })
        } else if let Some(inner) = inside("sext(", ")") {
            Some(Operand {
                sign_extend: true,
                ..Self::parse(inner)?
            })
        } else if let Some(inner) = inside("", ".h") {
            Some(Operand {
                field: Field::HIGH,
                ..Self::parse(inner)?
            })
        } else {
            Self::parse(inside("", ".l").or_else(|| inside("lit(", ")"))?)
        }
    }
}

fn constant(text: &str) -> Option<Place> {
    if let Some(digits) = text.strip_prefix("0x") {
        u64::from_str_radix(digits, 16).ok().map(Place::Literal)
    } else if text.contains('.') {
        text.parse().ok().map(Place::Float)
    } else {
        integer(text).map(Place::Integer)
    }
}

fn integer(text: &str) -> Option<i64> {
    match text.split_once("0x") {
        Some(("", digits)) => i64::from_str_radix(digits, 16).ok(),
        Some(("-", digits)) => i64::from_str_radix(digits, 16).ok().map(|value| -value),
        _ => text.parse().ok(),
    }
}

fn register(text: &str) -> Option<Place> {
    const APERTURE_END: u64 = u32::MAX as u64;
    let numbered = |file: &str| {
        let range = text.strip_prefix(file)?;
        let first = range
            .strip_prefix('[')
            .map_or(Some(range), |range| range.split(':').next());
        first?.parse::<u8>().ok()
    };
    Some(match text {
        "off" | "null" => Place::Nowhere,
        "vcc" | "vcc_lo" => Place::Sgpr(sgpr::VCC),
        "vcc_hi" => Place::Sgpr(sgpr::VCC + 1),
        "exec" | "exec_lo" => Place::Sgpr(sgpr::EXEC),
        "exec_hi" => Place::Sgpr(sgpr::EXEC + 1),
        "m0" => Place::Sgpr(sgpr::M0),
        "scc" | "src_scc" => Place::Sgpr(sgpr::SCC),
        "flat_scratch" | "flat_scratch_lo" => Place::Sgpr(sgpr::FLAT_SCRATCH),
        "flat_scratch_hi" => Place::Sgpr(sgpr::FLAT_SCRATCH + 1),
        "src_shared_base" => Place::Literal(LDS_APERTURE),
        "src_shared_limit" => Place::Literal(LDS_APERTURE + APERTURE_END),
        "src_private_base" => Place::Literal(SCRATCH_APERTURE),
        "src_private_limit" => Place::Literal(SCRATCH_APERTURE + APERTURE_END),
        _ => numbered("v")
            .map(|number| Place::Vgpr(number.into()))
            .or_else(|| Some(Place::Vgpr(vgpr::FIRST_AGPR + usize::from(numbered("a")?))))
            .or_else(|| numbered("s").map(Place::Sgpr))
            .or_else(|| Some(Place::Sgpr(sgpr::TTMP + numbered("ttmp")?)))?,
    })
}

#[derive(Clone)]
pub struct Instruction<'a> {
    pub name: String,
    pub operands: VecDeque<Operand>,
    modifiers: Vec<(&'a str, &'a str)>,
    /// The low half of the first word: an immediate, in the encodings that have one.
    pub immediate: u16,
    pub next: u64,
    pub family: Family,
    /// Whether a 16-bit result clears the register's other half.
    pub zeroes_high_half: bool,
}

impl<'a> Instruction<'a> {
    pub fn parse(text: &'a str, word: u32, next: u64, family: Family) -> Decode<Self> {
        let mut depth = 0;
        let mut tokens = text
            .split(|character| {
                depth += i32::from(matches!(character, '(' | '['))
                    - i32::from(matches!(character, ')' | ']'));
                depth == 0 && matches!(character, ' ' | '\t' | ',')
            })
            .filter(|token| !token.is_empty());
        let mut instruction = Instruction {
            name: tokens.next().ok_or("no mnemonic")?.into(),
            operands: VecDeque::new(),
            modifiers: Vec::new(),
            immediate: word as u16,
            next,
            family,
            zeroes_high_half: false,
        };
        for token in tokens {
            match Operand::parse(token) {
                Some(operand) => instruction.operands.push_back(operand),
                None => instruction
                    .modifiers
                    .push(token.split_once(':').unwrap_or((token, ""))),
            }
        }
        Ok(instruction)
    }

    /// Another instruction of the same family, for one that is defined in terms of others.
    pub fn derive(
        &self,
        name: &str,
        operands: impl IntoIterator<Item = Operand>,
        clamp: bool,
    ) -> Self {
        Instruction {
            name: name.into(),
            operands: operands.into_iter().collect(),
            modifiers: if clamp {
                vec![("clamp", "")]
            } else {
                Vec::new()
            },
            zeroes_high_half: false,
            ..*self
        }
    }

    /// Moves all that is left into a new instruction with another name.
    pub fn rename(&mut self, name: &str) -> Self {
        Instruction {
            name: name.into(),
            operands: std::mem::take(&mut self.operands),
            modifiers: std::mem::take(&mut self.modifiers),
            ..*self
        }
    }

    pub fn operand(&mut self) -> Decode<Operand> {
        self.operands
            .pop_front()
            .ok_or_else(|| format!("too few operands for {}", self.name))
    }

    pub fn vgpr(&mut self) -> Decode<usize> {
        self.operand()?.vgpr()
    }

    pub fn sgpr(&mut self) -> Decode<u8> {
        self.operand()?.sgpr()
    }

    pub fn scalar(&mut self, kind: Kind) -> Decode<Scalar> {
        self.operand()?.scalar(kind)
    }

    pub fn modifier(&mut self, name: &str) -> Option<&'a str> {
        let index = self.modifiers.iter().position(|(key, _)| *key == name)?;
        Some(self.modifiers.remove(index).1)
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.modifier(name).is_some()
    }

    pub fn number(&mut self, name: &str) -> Decode<Option<i64>> {
        let parse = |text| integer(text).ok_or_else(|| format!("cannot read {name}:{text}"));
        self.modifier(name).map(parse).transpose()
    }

    pub fn list(&mut self, name: &str) -> Option<Vec<u8>> {
        let digits = self.modifier(name)?.bytes().filter(u8::is_ascii_digit);
        Some(digits.map(|digit| digit - b'0').collect())
    }

    /// A list with a 0 or 1 for each operand.
    pub fn bits(&mut self, name: &str, default: bool) -> [bool; 4] {
        let list = self.list(name).unwrap_or_default();
        std::array::from_fn(|index| list.get(index).map_or(default, |&bit| bit != 0))
    }

    pub fn finish(&self) -> Decode<()> {
        match self.modifiers.first() {
            Some((modifier, _)) => Err(format!("unknown modifier {modifier} on {}", self.name)),
            None if !self.operands.is_empty() => {
                Err(format!("too many operands for {}", self.name))
            }
            None => Ok(()),
        }
    }
}
