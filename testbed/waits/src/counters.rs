//! The accesses that one running wave has outstanding.

use crate::footprint::{Access, Conflict, Counter, Footprint, Generation};
use crate::registers::{RegisterSet, REGISTERS};
use std::collections::VecDeque;

/// Instructions that run one after another, prepared so that most need no look of their own.
pub struct Block {
    generation: Generation,
    segments: Vec<Segment>,
}

/// Only the last of these instructions can change a counter.
#[derive(Default)]
struct Segment {
    touched: RegisterSet,
    instructions: Vec<(u64, Footprint)>,
}

impl Block {
    pub fn new(generation: Generation) -> Self {
        Self {
            generation,
            segments: Vec::new(),
        }
    }

    pub fn push(&mut self, address: u64, text: &str) {
        let is_open = |segment: &mut Segment| {
            let last = segment.instructions.last();
            last.is_some_and(|(_, last)| last.raises.is_empty() && last.waits == [None; 3])
        };
        let mut segment = self.segments.pop_if(is_open).unwrap_or_default();
        let footprint = Footprint::parse(text, self.generation);
        for register in footprint.touched().flat_map(|span| span.registers()) {
            segment.touched.insert(register);
        }
        segment.instructions.push((address, footprint));
        self.segments.push(segment);
    }
}

/// An access counts as complete only once a wait proves it, however long ago it began.
pub struct Counters {
    /// For each counter, oldest first.
    in_order: [VecDeque<Access>; 3],
    /// Any of these may be the last to complete, so only a wait for zero proves anything.
    out_of_order: [Vec<Access>; 3],
    pending: Pending,
}

/// The registers that outstanding accesses will write, and how many will write each.
struct Pending {
    set: RegisterSet,
    writers: [u16; REGISTERS],
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            in_order: Default::default(),
            out_of_order: Default::default(),
            pending: Pending {
                set: RegisterSet::default(),
                writers: [0; REGISTERS],
            },
        }
    }
}

impl Counters {
    /// Readies the counters for a new wave.
    pub fn clear(&mut self) {
        for counter in Counter::ALL {
            self.wait(counter, 0);
        }
    }

    /// An error has the address of the instruction that came too early.
    pub fn run(&mut self, block: &Block) -> Result<(), (u64, Conflict)> {
        for segment in &block.segments {
            if segment.touched.intersects(&self.pending.set) {
                for (address, footprint) in &segment.instructions {
                    if let Some(conflict) = self.conflict(footprint, block.generation) {
                        return Err((*address, conflict));
                    }
                }
            }
            if let Some((address, last)) = segment.instructions.last() {
                self.issue(*address, last, block.generation);
            }
        }
        Ok(())
    }

    fn conflict(&self, footprint: &Footprint, generation: Generation) -> Option<Conflict> {
        let mut registers = footprint.touched().flat_map(|span| span.registers());
        registers.find(|&register| self.pending.writers[register] > 0)?;
        Counter::ALL.into_iter().find_map(|counter| {
            (self.in_order[counter as usize].iter())
                .chain(&self.out_of_order[counter as usize])
                .find_map(|earlier| footprint.conflict(earlier, counter, generation))
        })
    }

    fn issue(&mut self, address: u64, footprint: &Footprint, generation: Generation) {
        let access = footprint.access(address);
        for &counter in footprint.raises {
            if footprint.in_order {
                self.wait(counter, counter.capacity(generation) - 1);
                self.in_order[counter as usize].push_back(access);
            } else if access.result.is_some() {
                self.out_of_order[counter as usize].push(access);
            }
            self.pending.add(&access);
        }
        for (counter, left) in Counter::ALL.into_iter().zip(footprint.waits) {
            if let Some(left) = left {
                self.wait(counter, left.into());
            }
        }
    }

    #[inline]
    fn wait(&mut self, counter: Counter, left: usize) {
        let queue = &mut self.in_order[counter as usize];
        for _ in left..queue.len() {
            if let Some(access) = queue.pop_front() {
                self.pending.remove(&access);
            }
        }
        if left == 0 {
            for access in self.out_of_order[counter as usize].drain(..) {
                self.pending.remove(&access);
            }
        }
    }
}

impl Pending {
    fn add(&mut self, access: &Access) {
        for register in access.result.map_or(0..0, |span| span.registers()) {
            self.writers[register] += 1;
            self.set.insert(register);
        }
    }

    fn remove(&mut self, access: &Access) {
        for register in access.result.map_or(0..0, |span| span.registers()) {
            self.writers[register] -= 1;
            if self.writers[register] == 0 {
                self.set.remove(register);
            }
        }
    }
}
