//! Finds the 16-bit load hazard in a listing, on every path, whether or not any input takes it.

use crate::footprint::{Conflict, Footprint, Generation};
use crate::registers::Part;
use std::collections::HashSet;

/// One instruction of a function, as the disassembler prints it.
pub struct Line {
    pub address: u64,
    pub text: String,
}

/// For each 16-bit load that has the hazard, one instruction that meets it.
pub fn d16_hazards(function: &[Line], generation: Generation) -> Vec<(&Line, Conflict)> {
    if !generation.has_d16_hazard() {
        return Vec::new();
    }
    let parse = |line: &Line| Footprint::parse(&line.text, generation);
    let footprints: Vec<_> = function.iter().map(parse).collect();
    let follow = |start: usize| {
        let load: &Footprint = &footprints[start];
        load.result.filter(|span| span.part != Part::Whole)?;
        let access = load.access(function[start].address);
        let mut paths = Vec::from_iter(load.raises.iter().map(|&counter| (start + 1, counter, 0)));
        let mut seen = HashSet::new();
        // `later` counts the accesses behind the load on `counter`.
        while let Some((index, counter, later)) = paths.pop() {
            let Some(next) = footprints.get(index) else {
                continue;
            };
            let left = next.waits[counter as usize].map(usize::from);
            let complete = later >= left.unwrap_or(counter.capacity(generation));
            if complete || !seen.insert((index, counter as usize, later)) {
                continue;
            }
            let conflict = next.conflict(&access, counter, generation);
            if let Some(conflict) = conflict.filter(|conflict| conflict.d16) {
                return Some((&function[index], conflict));
            }
            let later = later + usize::from(next.raises.contains(&counter));
            paths.extend(successors(function, index).map(|index| (index, counter, later)));
        }
        None
    };
    (0..function.len()).filter_map(follow).collect()
}

/// The instructions that may run next.
pub fn successors(function: &[Line], index: usize) -> impl Iterator<Item = usize> {
    let text = &function[index].text;
    let (name, operand) = text.split_once(' ').unwrap_or((text, ""));
    let at = |address| {
        let found = function.binary_search_by_key(&address, |line: &Line| line.address);
        found.ok()
    };
    let branch = || {
        let words = operand.trim().parse::<i32>().ok()? as i16;
        at((function[index].address + 4).wrapping_add_signed(4 * i64::from(words)))
    };
    // A branch too long for its field adds a literal to what `s_getpc_b64` gave.
    let long_branch = || {
        let mut before = (index.saturating_sub(8)..index).rev();
        let start = before.find(|&index| function[index].text.starts_with("s_getpc"))? + 1;
        let mut lines = function[start..index].iter();
        let add = lines.find(|line| line.text.starts_with("s_add"))?;
        let distance = u32::from_str_radix(add.text.rsplit_once("0x")?.1, 16).ok()? as i32;
        at(function[start].address.wrapping_add_signed(distance.into()))
    };
    let both = match name {
        // A function that is called begins by waiting for everything.
        "s_endpgm" | "s_swappc_b64" => [None, None],
        "s_setpc_b64" => [long_branch(), None],
        "s_branch" => [branch(), None],
        _ if name.starts_with("s_cbranch") => [branch(), Some(index + 1)],
        _ => [Some(index + 1), None],
    };
    both.into_iter().flatten()
}
