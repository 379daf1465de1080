//! Vector comparisons.

use super::lane::{Half, Lane};
use super::step::{sequence, step, unknown, Decode};
use super::syntax::{Instruction, EXEC};
use crate::machine::sgpr;

/// The outcomes for which a comparison is true.
#[derive(Clone, Copy)]
pub struct Predicate {
    less: bool,
    equal: bool,
    greater: bool,
    unordered: bool,
}

impl Predicate {
    pub fn parse(name: &str) -> Option<Self> {
        // In the order of their encodings, which are the set of outcomes.
        const NAMES: [&str; 16] = [
            "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq",
            "nlt", "t",
        ];
        let name = match name {
            "ne" => "lg",
            "tru" => "t",
            name => name,
        };
        let outcomes = NAMES.iter().position(|&known| known == name)?;
        let [less, equal, greater, unordered] = [1, 2, 4, 8].map(|bit| outcomes & bit != 0);
        Some(Predicate {
            less,
            equal,
            greater,
            unordered,
        })
    }

    #[inline(always)]
    pub fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        let (less, equal, greater) = (a < b, a == b, a > b);
        less & self.less
            | equal & self.equal
            | greater & self.greater
            | !(less | equal | greater) & self.unordered
    }
}

pub fn decode(name: &str, i: &mut Instruction) -> Decode {
    let ["v", form, test, operand_type] = name.split('_').collect::<Vec<_>>()[..] else {
        return unknown(name);
    };
    let mut steps = Vec::new();
    if form == "cmpx" && i.operands.len() == 2 {
        i.operands.push_front(EXEC);
    } else if form == "cmpx" {
        let result = i.operands.front().ok_or("no destination")?.sgpr()?;
        steps.push(step(move |wave| {
            wave.set_mask(sgpr::EXEC, wave.mask(result))
        }));
    }
    let compare = match (Predicate::parse(test), operand_type) {
        (Some(predicate), "u16") => comparison::<u16>(i, predicate),
        (Some(predicate), "i16") => comparison::<i16>(i, predicate),
        (Some(predicate), "u32") => comparison::<u32>(i, predicate),
        (Some(predicate), "i32") => comparison::<i32>(i, predicate),
        (Some(predicate), "u64") => comparison::<u64>(i, predicate),
        (Some(predicate), "i64") => comparison::<i64>(i, predicate),
        (Some(predicate), "f16") => comparison::<Half>(i, predicate),
        (Some(predicate), "f32") => comparison::<f32>(i, predicate),
        (Some(predicate), "f64") => comparison::<f64>(i, predicate),
        (None, "f16") if test == "class" => classification::<u16, 10>(i),
        (None, "f32") if test == "class" => classification::<f32, 23>(i),
        (None, "f64") if test == "class" => classification::<f64, 52>(i),
        _ => unknown(name),
    }?;
    if steps.is_empty() {
        return Ok(compare);
    }
    steps.insert(0, compare);
    Ok(sequence(steps))
}

fn comparison<T: Lane + PartialOrd>(i: &mut Instruction, predicate: Predicate) -> Decode {
    i.with_masks(move |a: T, b: T, (), ()| ((), predicate.holds(a, b)))
}

/// The second source has a bit for each class: signalling NaN, quiet NaN, then -∞ up to +∞.
fn classification<T: Lane, const MANTISSA: u32>(i: &mut Instruction) -> Decode {
    i.with_masks(|a: T, classes: u32, (), ()| {
        let sign = 1u64 << (T::KIND.bits() - 1);
        let magnitude = a.raw() & (sign - 1);
        let infinity = (sign - 1) >> MANTISSA << MANTISSA;
        let rank = u32::from(magnitude > 0)
            + u32::from(magnitude >> MANTISSA > 0)
            + u32::from(magnitude == infinity);
        let class = if magnitude > infinity {
            (magnitude >> (MANTISSA - 1) & 1) as u32
        } else if a.raw() & sign != 0 {
            5 - rank
        } else {
            6 + rank
        };
        ((), classes >> class & 1 != 0)
    })
}
