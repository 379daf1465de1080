//! `ds_*`: the local data share, and the lane exchanges that use its crossbar.

use super::atomic::Atomic;
use super::dpp::gather;
use super::step::{step, unknown, Decode, Step};
use super::syntax::Instruction;
use super::transfer::{Transfer, Width};
use crate::machine::{sgpr, Row, LANES};
use std::array::from_fn;

pub fn decode(name: &str, i: &mut Instruction) -> Decode {
    let operation = &name["ds_".len()..];
    let (direction, shape) = operation.split_once('_').unwrap_or((operation, ""));
    match direction {
        "load" | "store" => load_or_store(name, i, direction == "load", shape),
        "bpermute" | "permute" if shape == "b32" => permute(i, direction == "bpermute"),
        "swizzle" => swizzle(i),
        _ => {
            let Some(atomic) = Atomic::parse(&operation.replace("_rtn", "")) else {
                return unknown(name);
            };
            let old_to = name.contains("_rtn").then(|| i.vgpr()).transpose()?;
            let (address, mut data) = (i.vgpr()?, i.vgpr()?);
            let mut comparand = if atomic.compares { i.vgpr()? } else { data };
            if direction == "cmpst" {
                (data, comparand) = (comparand, data);
            }
            let transfer = Transfer::Atomic {
                atomic,
                data,
                comparand,
                old_to,
            };
            Ok(access(address, vec![(transfer, offset(i, "offset")?)]))
        }
    }
}

fn offset(i: &mut Instruction, name: &str) -> Decode<u32> {
    Ok(i.number(name)?.unwrap_or(0) as u32)
}

fn load_or_store(name: &str, i: &mut Instruction, loads: bool, shape: &str) -> Decode {
    let element = shape
        .trim_start_matches("2addr_")
        .trim_start_matches("stride64_");
    let Some(width) = Width::parse(element, i.family) else {
        return unknown(name);
    };
    let offsets = if shape.starts_with("2addr") {
        let unit = width.bytes as u32 * if shape.contains("stride64") { 64 } else { 1 };
        vec![offset(i, "offset0")? * unit, offset(i, "offset1")? * unit]
    } else {
        vec![offset(i, "offset")?]
    };
    let first = loads.then(|| i.vgpr()).transpose()?;
    let address = i.vgpr()?;
    let mut parts = Vec::new();
    for (index, offset) in offsets.into_iter().enumerate() {
        let transfer = match first {
            Some(first) => Transfer::Load {
                to: first + index * width.words(),
                width,
            },
            None => Transfer::Store {
                from: i.vgpr()?,
                width,
            },
        };
        parts.push((transfer, offset));
    }
    Ok(access(address, parts))
}

fn access(address: usize, parts: Vec<(Transfer, u32)>) -> Step {
    Box::new(move |wave, group| {
        for half in wave.each_half() {
            let (base, exec) = (wave.vgprs[half][address], wave.exec(half));
            for (transfer, offset) in &parts {
                let offsets = base.plus(*offset);
                transfer.with_lds(&mut wave.vgprs[half], group, &offsets, exec, wave.index)?;
            }
        }
        Ok(())
    })
}

/// Each lane names the lane that it reads from (`pulls`), or that it sends to.
fn permute(i: &mut Instruction, pulls: bool) -> Decode {
    let (to, address, from, offset) = (i.vgpr()?, i.vgpr()?, i.vgpr()?, offset(i, "offset")?);
    // RDNA exchanges only within each half of a 64-lane wave.
    let reach = if i.family.is_gfx9() { 2 * LANES } else { LANES };
    Ok(step(move |wave| {
        let exec = wave.mask(sgpr::EXEC);
        let addresses: [Row; 2] = from_fn(|half| wave.vgprs[half][address]);
        let other = |lane: usize| {
            let named =
                addresses[lane / LANES % 2].0[lane % LANES].wrapping_add(offset) as usize / 4;
            lane & !(reach - 1) | named & (reach - 1)
        };
        if pulls {
            return gather(wave, to, from, exec, exec, other);
        }
        let mut senders = [usize::MAX; 2 * LANES];
        for lane in (0..wave.lanes()).filter(|lane| exec >> lane & 1 != 0) {
            senders[other(lane)] = lane;
        }
        gather(wave, to, from, exec, exec, |lane| senders[lane]);
    }))
}

fn swizzle(i: &mut Instruction) -> Decode {
    let (to, from, pattern) = (i.vgpr()?, i.vgpr()?, usize::from(i.immediate));
    i.modifier("offset");
    let field = |first: usize| pattern >> first & 31;
    let within_32 = |lane: usize| match pattern >> 12 {
        0..=7 => Some((lane & field(0) | field(5)) ^ field(10)),
        8..=11 => Some(lane & !3 | pattern >> (lane % 4 * 2) & 3),
        12..=13 => {
            let rotation = if pattern & 1 << 10 != 0 {
                32 - field(5)
            } else {
                field(5)
            };
            Some(lane & field(0) | (lane + rotation) & !field(0) & 31)
        }
        _ => None,
    };
    let sources: Vec<_> = (0..LANES)
        .map(within_32)
        .collect::<Option<_>>()
        .ok_or("the FFT swizzle is not simulated")?;
    Ok(step(move |wave| {
        let exec = wave.mask(sgpr::EXEC);
        gather(wave, to, from, exec, exec, |lane| {
            lane & LANES | sources[lane % LANES]
        });
    }))
}
