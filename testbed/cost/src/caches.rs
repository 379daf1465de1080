//! The vector caches, fully associative and least recently used, and the order of their requests.

use crate::counts::{Count, Sites};
use crate::hardware::Hardware;
use lru::LruCache;
use rustc_hash::FxBuildHasher;
use std::num::NonZeroUsize;

/// What a wave does that bears on the caches. A line is an address over L0's line size.
#[derive(Clone, Copy)]
pub enum Event {
    /// `used` has a bit for each byte of the line.
    Load {
        site: u32,
        line: u64,
        used: u128,
    },
    Store {
        site: u32,
        line: u64,
    },
    Invalidate,
    /// The wave waits for a load.
    Stall,
    Barrier,
}

/// The events of each wave of a workgroup.
pub type Trace = Vec<Vec<Event>>;

/// What L0 asks of L2.
pub struct Request {
    site: u32,
    line: u64,
    stores: bool,
}

fn lines<T>(bytes: u64, line_bytes: u64) -> LruCache<u64, T, FxBuildHasher> {
    let count = NonZeroUsize::new((bytes / line_bytes) as usize);
    LruCache::with_hasher(count.unwrap_or(NonZeroUsize::MIN), FxBuildHasher)
}

struct Fill {
    site: u32,
    used: u128,
}

/// Stores pass through it, and bring no line in.
pub struct L0 {
    lines: LruCache<u64, Fill, FxBuildHasher>,
    line_bytes: i64,
}

impl L0 {
    pub fn new(hardware: &Hardware) -> Self {
        L0 {
            lines: lines(hardware.l0_bytes(), hardware.l0_line_bytes()),
            line_bytes: hardware.l0_line_bytes() as i64,
        }
    }

    /// Whether it hit.
    fn load(&mut self, line: u64, fill: Fill, sites: &mut Sites) -> bool {
        if let Some(held) = self.lines.get_mut(&line) {
            held.used |= fill.used;
            return true;
        }
        sites.at(fill.site)[Count::FilledBytes] += self.line_bytes;
        if let Some((_, evicted)) = self.lines.push(line, fill) {
            self.count_waste(evicted, sites);
        }
        false
    }

    pub fn invalidate(&mut self, sites: &mut Sites) {
        while let Some((_, fill)) = self.lines.pop_lru() {
            self.count_waste(fill, sites);
        }
    }

    fn count_waste(&self, fill: Fill, sites: &mut Sites) {
        let unread = self.line_bytes - i64::from(fill.used.count_ones());
        if unread > 0 {
            sites.at(fill.site)[Count::WastedBytes] += unread;
        }
    }
}

/// Plays the workgroups that share a unit through its L0s. Their waves take turns: each runs
/// until it waits for a load, invalidates the cache, or must wait at a barrier.
pub fn play(workgroups: &[Trace], caches: &mut [L0], sites: &mut Sites) -> Vec<Request> {
    let mut requests = Vec::new();
    let mut left: Vec<Vec<&[Event]>> = (workgroups.iter())
        .map(|waves| waves.iter().map(Vec::as_slice).collect())
        .collect();
    while left.iter().flatten().any(|events| !events.is_empty()) {
        for (slot, events) in left.iter_mut().flatten().enumerate() {
            let cache = &mut caches[slot % caches.len()];
            *events = take_turn(events, cache, sites, &mut requests);
        }
        for waves in &mut left {
            let arrived = |events: &&[Event]| matches!(events, [] | [Event::Barrier, ..]);
            if waves.iter().all(arrived) {
                for events in waves {
                    *events = events.get(1..).unwrap_or_default();
                }
            }
        }
    }
    requests
}

/// Returns the events that are left.
fn take_turn<'a>(
    mut events: &'a [Event],
    cache: &mut L0,
    sites: &mut Sites,
    requests: &mut Vec<Request>,
) -> &'a [Event] {
    while let [event, rest @ ..] = events {
        let mut ask = |site, line, stores| requests.push(Request { site, line, stores });
        match *event {
            Event::Load { site, line, used } => {
                if !cache.load(line, Fill { site, used }, sites) {
                    ask(site, line, false);
                }
            }
            Event::Store { site, line } => ask(site, line, true),
            Event::Invalidate => {
                cache.invalidate(sites);
                return rest;
            }
            Event::Stall => return rest,
            Event::Barrier => break,
        }
        events = rest;
    }
    events
}

/// Writes back. A store brings its line in without reading it.
pub struct L2 {
    /// Whether each is dirty.
    lines: LruCache<u64, bool, FxBuildHasher>,
    line_bytes: u64,
    l0_line_bytes: u64,
}

impl L2 {
    pub fn new(hardware: &Hardware, bytes: u64) -> Self {
        L2 {
            lines: lines(bytes, hardware.l2_line_bytes()),
            line_bytes: hardware.l2_line_bytes(),
            l0_line_bytes: hardware.l0_line_bytes(),
        }
    }

    pub fn serve(&mut self, request: &Request, sites: &mut Sites) {
        let line = request.line * self.l0_line_bytes / self.line_bytes;
        let count = match (self.lines.get_mut(&line), request.stores) {
            (Some(dirty @ false), true) => {
                *dirty = true;
                Count::MemoryWrittenBytes
            }
            (Some(_), _) => return,
            (None, stores) => {
                self.lines.push(line, stores);
                match stores {
                    true => Count::MemoryWrittenBytes,
                    false => Count::MemoryReadBytes,
                }
            }
        };
        sites.at(request.site)[count] += self.line_bytes as i64;
    }
}
