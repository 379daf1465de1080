//! Follows the waves of one workgroup at a time, as the simulator runs them.

use crate::banks::{self, lanes_of, LdsAccess};
use crate::caches::{Event, Trace};
use crate::counts::{Count, Sites};
use crate::hardware::{Hardware, Resources};
use crate::instruction::{Effect, Issue};
use rustc_hash::FxHashSet;
use std::collections::VecDeque;
use std::mem::take;
use std::ops::Range;
use wait_counters::Counter;

const SCALAR_LINE_BYTES: u64 = 64;

/// The length of a chain of loads, each issued only after the one before had arrived.
#[derive(Clone, Copy, Default)]
pub(crate) struct Chain {
    pub trips: i64,
    pub argument_trips: i64,
}

impl Chain {
    pub fn raise_to(&mut self, other: Chain) {
        self.trips = self.trips.max(other.trips);
        self.argument_trips = self.argument_trips.max(other.argument_trips);
    }

    fn and_one_more(self, of_arguments: bool) -> Chain {
        Chain {
            trips: self.trips + 1,
            argument_trips: self.argument_trips + i64::from(of_arguments),
        }
    }
}

struct Load {
    bytes: i64,
    chain: Chain,
}

#[derive(Default)]
struct Wave {
    events: Vec<Event>,
    /// Of the loads that have arrived.
    chain: Chain,
    /// Oldest first. `None` holds the place of a counted access that loads nothing.
    outstanding: VecDeque<Option<Load>>,
    /// What `chain` becomes at the next wait for scalar loads.
    scalar_chain: Chain,
    scalar_lines: FxHashSet<(bool, u64)>,
}

/// What the instruction that is running has touched so far.
#[derive(Default)]
struct Touched {
    /// Each line, with a bit for each byte of it.
    lines: Vec<(u64, u128)>,
    highest_line: u64,
    stores: bool,
    lds_cycles: u32,
    lds_conflicts: u32,
    scalar: (u64, u64),
}

/// What one unit did in one round.
#[derive(Default)]
pub(crate) struct Recording {
    pub sites: Sites,
    pub workgroups: Vec<Trace>,
    pub longest: Chain,
}

pub struct Recorder {
    hardware: Hardware,
    passes: u32,
    halves: i64,
    /// The addresses of the kernel's arguments.
    arguments: Range<u64>,
    waves: Vec<Wave>,
    touched: Touched,
    pub(crate) recording: Recording,
}

impl Recorder {
    pub(crate) fn new(hardware: Hardware, resources: &Resources, arguments: Range<u64>) -> Self {
        Recorder {
            hardware,
            passes: hardware.passes(resources),
            halves: (resources.wave_size / 32).into(),
            arguments,
            waves: Vec::new(),
            touched: Touched::default(),
            recording: Recording::default(),
        }
    }

    pub fn start_workgroup(&mut self, waves: usize) {
        self.waves.resize_with(waves, Wave::default);
    }

    pub fn end_workgroup(&mut self) {
        let trace = self.waves.drain(..).map(|wave| {
            self.recording.longest.raise_to(wave.chain);
            wave.events
        });
        let trace = trace.collect();
        self.recording.workgroups.push(trace);
    }

    /// No wave goes on until the one with the longest chain has arrived.
    pub fn pass_barrier(&mut self) {
        let mut longest = Chain::default();
        (self.waves.iter()).for_each(|wave| longest.raise_to(wave.chain));
        for wave in &mut self.waves {
            wave.chain = longest;
            wave.events.push(Event::Barrier);
        }
    }

    /// A wave runs the instructions that start at `site`.
    pub fn issue(&mut self, site: u32, issue: &Issue) {
        let counts = self.recording.sites.at(site);
        counts[Count::MatrixCycles] += i64::from(issue.matrix_cycles);
        counts[Count::VectorCycles] += i64::from(issue.vector_cycles * self.passes);
        counts[Count::ScalarInstructions] += i64::from(issue.scalar_instructions);
    }

    /// Up to 32 lanes of the running instruction touch global memory.
    pub fn touch_global(&mut self, addresses: &[u64; 32], active: u32, bytes: u64, stores: bool) {
        let line_bytes = self.hardware.l0_line_bytes();
        let shift = line_bytes.trailing_zeros();
        self.touched.stores = stores;
        for address in lanes_of(active).map(|lane| addresses[lane]) {
            let (line, offset) = (address >> shift, address & (line_bytes - 1));
            let inside = bytes.min(line_bytes - offset);
            self.touched
                .add(line, u128::from((1u32 << inside) - 1) << offset);
            if inside < bytes {
                self.touched.add(line + 1, (1 << (bytes - inside)) - 1);
            }
        }
    }

    /// Up to 32 lanes of the running instruction touch LDS.
    pub fn touch_lds(&mut self, offsets: &[u32; 32], active: u32, bytes: u64, access: LdsAccess) {
        let (cycles, conflicts) =
            banks::cycles(self.hardware.family, offsets, active, bytes as u32, access);
        self.touched.lds_cycles += cycles;
        self.touched.lds_conflicts += conflicts;
    }

    pub fn touch_scalar(&mut self, address: u64, bytes: u64) {
        self.touched.scalar = (address, bytes);
    }

    /// The instruction at `site` has run.
    pub fn retire(&mut self, wave: usize, site: u32, effect: Effect) {
        match effect {
            Effect::Access { counted, loads } => {
                let bytes = self.access(wave, site, loads);
                if counted {
                    self.count(wave, loads.then_some(bytes));
                }
            }
            Effect::Exchange => self.recording.sites.at(site)[Count::LdsCycles] += self.halves,
            Effect::ScalarLoad => self.scalar_load(wave),
            Effect::Wait { vector, scalar } => {
                if let Some(left) = vector {
                    self.wait(wave, site, left.into());
                }
                let wave = &mut self.waves[wave];
                if scalar {
                    wave.chain.raise_to(wave.scalar_chain);
                }
            }
            Effect::Invalidate { counted } => {
                self.waves[wave].events.push(Event::Invalidate);
                if counted {
                    self.count(wave, None);
                }
            }
        }
    }

    /// Returns the bytes of global memory that it used.
    fn access(&mut self, wave: usize, site: u32, loads: bool) -> i64 {
        let (touched, counts) = (&mut self.touched, self.recording.sites.at(site));
        counts[Count::LdsCycles] += i64::from(take(&mut touched.lds_cycles));
        counts[Count::LdsConflicts] += i64::from(take(&mut touched.lds_conflicts));
        let line_bytes = touched.lines.len() as i64 * self.hardware.l0_line_bytes() as i64;
        counts[Count::TouchedBytes] += line_bytes;
        // An atomic is done in L2, so it counts as a store even if it returns a value.
        let stores = touched.stores || !loads;
        if stores {
            counts[Count::StoredBytes] += line_bytes;
        }
        let mut bytes = 0;
        for (line, used) in touched.lines.drain(..) {
            bytes += i64::from(used.count_ones());
            self.waves[wave].events.push(match stores {
                true => Event::Store { site, line },
                false => Event::Load { site, line, used },
            });
        }
        touched.highest_line = 0;
        counts[Count::UsedBytes] += bytes;
        bytes
    }

    fn count(&mut self, wave: usize, loaded_bytes: Option<i64>) {
        let wave = &mut self.waves[wave];
        // A wave whose counter is full stalls until the oldest access is complete.
        if wave.outstanding.len() == Counter::Vector.capacity(self.hardware.generation) {
            wave.complete_oldest();
        }
        let chain = wave.chain.and_one_more(false);
        (wave.outstanding).push_back(loaded_bytes.map(|bytes| Load { bytes, chain }));
    }

    fn wait(&mut self, wave: usize, site: u32, left: usize) {
        let wave = &mut self.waves[wave];
        let loads = wave.outstanding.iter().flatten();
        let bytes: i64 = loads.map(|load| load.bytes).sum();
        let mut completes_a_load = false;
        while wave.outstanding.len() > left {
            completes_a_load |= wave.complete_oldest();
        }
        if completes_a_load {
            let counts = self.recording.sites.at(site);
            counts[Count::Waits] += 1;
            counts[Count::Drains] += i64::from(wave.outstanding.iter().all(Option::is_none));
            counts[Count::OutstandingBytes] += bytes;
            wave.events.push(Event::Stall);
        }
    }

    /// Only a line that is new to the wave is a round trip. The scalar cache holds the others.
    fn scalar_load(&mut self, wave: usize) {
        let ((address, bytes), wave) = (self.touched.scalar, &mut self.waves[wave]);
        // Arguments count from their start, as the runtime puts them in a new place each time.
        let is_argument = self.arguments.contains(&address);
        let start = address - if is_argument { self.arguments.start } else { 0 };
        for line in start / SCALAR_LINE_BYTES..(start + bytes).div_ceil(SCALAR_LINE_BYTES) {
            if wave.scalar_lines.insert((is_argument, line)) {
                (wave.scalar_chain).raise_to(wave.chain.and_one_more(is_argument));
            }
        }
    }
}

impl Wave {
    /// Whether it was a load.
    fn complete_oldest(&mut self) -> bool {
        let load = self.outstanding.pop_front().flatten();
        load.inspect(|load| self.chain.raise_to(load.chain))
            .is_some()
    }
}

impl Touched {
    #[inline]
    fn add(&mut self, line: u64, used: u128) {
        // Lanes mostly rise through memory, and then there is nothing to search.
        if line <= self.highest_line {
            if let Some(held) = self.lines.iter_mut().rfind(|held| held.0 == line) {
                held.1 |= used;
                return;
            }
        }
        self.highest_line = self.highest_line.max(line);
        self.lines.push((line, used));
    }
}
