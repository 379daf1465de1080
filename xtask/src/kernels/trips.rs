//! What a trip of a kernel's main loops holds, and whether it drains its own prefetch.
//! docs/cost.md has the definitions.

use super::loops::{self, Loop};
use kernel_cost::{Hardware, Issue};
use std::collections::VecDeque;
use wait_counters::{Counter, Footprint, Generation, Line};

/// A kernel's products are the instructions of the first of these kinds that it has.
const PRODUCTS: [&[&str]; 3] = [
    &["v_wmma_", "v_mfma_"],
    &["v_dot", "v_dual_dot"],
    &[
        "v_fma",
        "v_dual_fma",
        "v_pk_fma",
        "v_mac_f",
        "v_mad_f",
        "v_mad_mix",
    ],
];

#[derive(Debug, Default, PartialEq)]
pub struct Trip {
    pub address: u64,
    pub vector_instructions: usize,
    pub matrix_instructions: usize,
    pub issue: Issue,
    pub lds_accesses: usize,
    pub loads: usize,
    pub barriers: usize,
    pub agpr_copies: usize,
    /// The addresses of the waits that drain a prefetch.
    pub drains: Vec<u64>,
    /// The share of its products that run while a load is outstanding.
    pub covered_percent: usize,
}

struct Instruction<'a> {
    line: &'a Line,
    footprint: Footprint,
    is_product: bool,
    is_load: bool,
    /// It loads an operand, and not a scale, a mask or an index.
    streams: bool,
}

fn is(line: &Line, starts: &[&str]) -> bool {
    let mut halves = line.text.split(":: ");
    halves.any(|half| starts.iter().any(|start| half.starts_with(start)))
}

/// A trip of each loop that both streams operands and multiplies.
pub fn main_loops(code: &[Line], target: &str) -> Vec<Trip> {
    let has = |kind: &&[&str]| code.iter().any(|line| is(line, kind));
    let products = PRODUCTS.into_iter().find(has).unwrap_or_default();
    // Operands come in loads of several words, unless the kernel is one for strided operands.
    for fewest_words in [2, 1] {
        let instructions = Vec::from_iter(code.iter().map(|line| {
            let footprint = Footprint::parse(&line.text, Generation::of(target));
            let loaded = (footprint.result).filter(|_| footprint.raises.contains(&Counter::Vector));
            Instruction {
                line,
                is_product: is(line, products),
                is_load: loaded.is_some(),
                streams: loaded.is_some_and(|span| span.registers().len() >= fewest_words),
                footprint,
            }
        }));
        // A trip in the middle of the work does all that it can, and takes no rare branch.
        let worth = Vec::from_iter(instructions.iter().map(|each| {
            let streamed = each.footprint.result.filter(|_| each.streams);
            let words = streamed.map_or(0, |span| span.registers().len() as i64);
            let stages = is(each.line, &["ds_store", "ds_write", "s_barrier"]);
            [each.is_product.into(), words + i64::from(stages), -1]
        }));
        let loops = loops::find(code, &worth).into_iter();
        let trips = Vec::from_iter(loops.flat_map(|each| main_trips(&each, &instructions, target)));
        if !trips.is_empty() {
            return trips;
        }
    }
    Vec::new()
}

/// A loop around a main loop is one too only if it has a prefetch of its own. Otherwise its loads
/// are the inner loop's prologue.
fn main_trips(each: &Loop, instructions: &[Instruction], target: &str) -> Vec<Trip> {
    let inner = each.inner.iter();
    let mut trips = Vec::from_iter(inner.flat_map(|each| main_trips(each, instructions, target)));
    let trip = Vec::from_iter(each.trip.iter().map(|&index| &instructions[index]));
    let prefetches = |position: usize| {
        let mut inner = each.inner.iter();
        is_for_later(&trip, position, position + 1)
            && !inner.any(|inner| inner.trip.contains(&each.trip[position]))
    };
    let is_main = match trips.is_empty() {
        true => trip.iter().any(|each| each.is_product) && trip.iter().any(|each| each.streams),
        false => (0..trip.len()).any(prefetches),
    };
    trips.extend(is_main.then(|| summary(&trip, target)));
    trips
}

fn summary(trip: &[&Instruction], target: &str) -> Trip {
    let count = |starts: &[&str]| trip.iter().filter(|each| is(each.line, starts)).count();
    let (mut issue, hardware) = (Issue::default(), Hardware::of(target));
    (trip.iter()).for_each(|each| issue.add(&each.line.text, &hardware));
    let (drains, covered_percent) = follow_loads(trip);
    Trip {
        address: trip[0].line.address,
        vector_instructions: count(&["v_"]) - count(PRODUCTS[0]),
        matrix_instructions: count(PRODUCTS[0]),
        issue,
        lds_accesses: count(&["ds_"]),
        loads: trip.iter().filter(|each| each.is_load).count(),
        barriers: count(&["s_barrier"]) - count(&["s_barrier_signal"]),
        agpr_copies: count(&["v_accvgpr_"]),
        drains,
        covered_percent,
    }
}

/// Goes round twice, so that the second trip starts with what the first left outstanding.
fn follow_loads(trip: &[&Instruction]) -> (Vec<u64>, usize) {
    let (mut drains, mut products, mut covered) = (Vec::new(), 0, 0);
    let (mut outstanding, mut too_early) = (VecDeque::new(), false);
    for (step, (position, each)) in trip
        .iter()
        .enumerate()
        .cycle()
        .take(2 * trip.len())
        .enumerate()
    {
        if each.footprint.raises.contains(&Counter::Vector) {
            outstanding.push_back(position);
        }
        let left = each.footprint.waits[Counter::Vector as usize];
        let done = left.map_or(0, |left| outstanding.len().saturating_sub(left.into()));
        let completed = Vec::from_iter(outstanding.drain(..done));
        let in_flight = outstanding.iter().any(|&access| trip[access].is_load);
        // The compiler may step down to zero over several waits.
        too_early &= !each.streams;
        too_early |= completed
            .iter()
            .any(|&load| is_for_later(trip, load, position));
        let drained = !in_flight && std::mem::take(&mut too_early);
        if step < trip.len() {
            continue;
        }
        drains.extend(drained.then_some(each.line.address));
        products += usize::from(each.is_product);
        covered += usize::from(each.is_product && in_flight);
    }
    (drains, 100 * covered / products.max(1))
}

/// Whether a load was meant to stay in flight past a wait. Products must come before its first
/// use, and they must be another step's: either more loads come before that use too, or the use
/// comes after the last of them, as a store to LDS does. It does not matter where the compiler
/// has put the start of the loop.
fn is_for_later(trip: &[&Instruction], load: usize, wait: usize) -> bool {
    let Some(loaded) = trip[load].footprint.result.filter(|_| trip[load].streams) else {
        return false;
    };
    let after = Vec::from_iter(trip[wait..].iter().chain(&trip[..wait]));
    let uses = |each: &&&Instruction| {
        (each.footprint.touched()).any(|span| span.shares_a_register(loaded))
    };
    let (before, rest) = after.split_at(after.iter().position(uses).unwrap_or(after.len()));
    let mut until_next_load = rest.iter().take_while(|each| !each.streams);
    before.iter().any(|each| each.is_product)
        && (before.iter().any(|each| each.streams) || !until_next_load.any(|each| each.is_product))
}

#[cfg(test)]
mod tests;
