//! Ordinary vector arithmetic, of which packed, scalar and swapping instructions are also made.

use super::step::Decode;
use super::syntax::Instruction;
use super::{float, integer};

pub fn decode(mut instruction: Instruction) -> Decode {
    let name = &*instruction.name.clone();
    let step = match name.contains("_f") {
        true => float::decode(name, &mut instruction),
        false => integer::decode(name, &mut instruction),
    }?;
    instruction.finish()?;
    Ok(step)
}
