//! Instruction semantics, one set for every family.
//!
//! An instruction arrives as the disassembler's text. `aliases` gives it its RDNA3 name, and the
//! module for its kind turns it into a closure with its operands resolved. An operand or modifier
//! that nothing takes is an error, so no form runs with part of it ignored.

mod aliases;
mod alu;
mod atomic;
mod compare;
mod control;
mod cross_lane;
mod division;
mod dpp;
mod float;
mod inexact;
mod integer;
mod lane;
mod lds;
mod matrix;
mod memory;
mod packed;
mod scalar;
mod step;
mod syntax;
mod transfer;
mod vector;

pub use memory::SCRATCH_RESOURCE;
pub use step::{Decoded, Step};

use crate::machine::vgpr;
use crate::target::Family;
use step::{sequence, step, Decode};
use syntax::{Instruction, Operand, Place};

/// `word` is the first of the encoding, and `next` the address after it.
pub fn decode(text: &str, word: u32, next: u64, family: Family) -> Decode<Decoded> {
    let parse = |text| Instruction::parse(text, word, next, family).map(aliases::canonical);
    if let Some((x, y)) = text.split_once("::") {
        return dual(parse(x)?, parse(y)?).map(Decoded::Plain);
    }
    let mut instruction = parse(text)?;
    match control::decode(&mut instruction)? {
        Some(decoded) => Ok(decoded),
        None => plain(instruction).map(Decoded::Plain),
    }
}

fn plain(mut instruction: Instruction) -> Decode {
    let i = &mut instruction;
    let name = &*i.name.clone();
    let step = match name.split('_').collect::<Vec<_>>()[..] {
        ["s", "load", ..] => memory::scalar_load(name, i),
        ["s", ..] => scalar::decode(name, i),
        ["global" | "flat" | "scratch" | "buffer", ..] => memory::decode(name, i),
        ["ds", ..] => lds::decode(name, i),
        ["v", "cmp" | "cmpx", ..] => compare::decode(name, i),
        ["v", "wmma" | "mfma", ..] => matrix::decode(name, i),
        ["v", "pk", ..] | ["v", "fma", "mix" | "mixlo" | "mixhi", _] => packed::decode(name, i),
        ["v", operation, ..] if operation.starts_with("dot") => packed::dot(name, i),
        ["v", "div" | "trig", ..] => division::decode(name, i),
        _ if cross_lane::handles(name) => cross_lane::decode(name, i),
        _ => return alu::decode(instruction),
    }?;
    instruction.finish()?;
    Ok(step)
}

/// VOPD: two operations that both read their sources before either writes.
fn dual(x: Instruction, mut y: Instruction) -> Decode {
    let written = x.operands.front().ok_or("no destination")?.vgpr()?;
    let mut steps = Vec::new();
    for source in y.operands.iter_mut().skip(1) {
        if source.place == Place::Vgpr(written) {
            *source = Operand::at(Place::Vgpr(vgpr::SPARE));
            steps.push(step(move |wave| wave.copy_vgpr(vgpr::SPARE, written)));
        }
    }
    steps.extend([plain(x)?, plain(y)?]);
    Ok(sequence(steps))
}
