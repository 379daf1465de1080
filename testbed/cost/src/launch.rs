//! One dispatch. Its workgroups go to the units in turn, a round of all that fit at a time.

use crate::caches::{self, Request, L0, L2};
use crate::counts::{Count, Counts, Sites};
use crate::hardware::{Chip, Hardware, Resources};
use crate::recorder::{Chain, Recorder};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::thread;

pub struct Launch {
    pub hardware: Hardware,
    pub chip: Chip,
    pub resources: Resources,
    pub workgroups: u64,
    /// The addresses of the kernel's arguments.
    pub arguments: Range<u64>,
}

struct Unit {
    caches: Vec<L0>,
    sites: Sites,
    /// These two are of the latest round.
    requests: Vec<Request>,
    longest: Chain,
}

impl Launch {
    /// `run` must run the workgroups at these positions of the grid, under the recorder. It is
    /// called on up to `threads` threads. Returns the totals, and the counts of each instruction.
    pub fn measure(
        &self,
        threads: usize,
        run: impl Fn(&[u64], Recorder) -> Recorder + Sync,
    ) -> (Counts, Vec<(u32, Counts)>) {
        let cus = self.hardware.cus_per_unit(&self.resources);
        let unit_count = u64::from(self.chip.compute_units / cus).max(1);
        let slots = unit_count * u64::from(self.hardware.resident_workgroups(&self.resources));
        let unit = |_| Unit {
            caches: (0..cus).map(|_| L0::new(&self.hardware)).collect(),
            sites: Sites::default(),
            requests: Vec::new(),
            longest: Chain::default(),
        };
        let mut units: Vec<_> = (0..unit_count.min(self.workgroups)).map(unit).collect();
        let l2 = |_| L2::new(&self.hardware, self.chip.l2_bytes);
        let mut dies: Vec<_> = (0..self.chip.dies).map(l2).collect();
        let (mut totals, mut sites) = (Counts::default(), Sites::default());
        let mut longest = Chain::default();

        for first in (0..self.workgroups).step_by(slots as usize) {
            let end = self.workgroups.min(first + slots);
            in_parallel(&mut units, threads, |index, unit| {
                let positions = (first + index as u64..end).step_by(unit_count as usize);
                let recorder =
                    Recorder::new(self.hardware, &self.resources, self.arguments.clone());
                let recording = run(&Vec::from_iter(positions), recorder).recording;
                unit.sites.add(&recording.sites);
                unit.longest = recording.longest;
                unit.requests =
                    caches::play(&recording.workgroups, &mut unit.caches, &mut unit.sites);
            });
            serve_in_turn(&units, &mut dies, &mut sites);
            totals[Count::Rounds] += 1;
            totals[Count::RoundTrips] +=
                (units.iter().map(|unit| unit.longest.trips).max()).unwrap_or(0);
            units.iter().for_each(|unit| longest.raise_to(unit.longest));
        }

        let mut busiest = 0;
        for unit in &mut units {
            for cache in &mut unit.caches {
                cache.invalidate(&mut unit.sites);
            }
            busiest = busiest.max(unit.sites.0.values().map(Counts::issue_cycles).sum());
            sites.add(&unit.sites);
        }
        sites.0.values().for_each(|counts| totals.add(counts, 1));
        totals[Count::Launches] = 1;
        totals[Count::Workgroups] = self.workgroups as i64;
        totals[Count::Slots] = totals[Count::Rounds] * slots as i64;
        totals[Count::Occupancy] = self.hardware.occupancy(&self.resources).into();
        totals[Count::BusiestCycles] = busiest * unit_count as i64;
        totals[Count::ArgumentTrips] = longest.argument_trips;
        let mut sites = Vec::from_iter(sites.0);
        sites.retain(|(_, counts)| *counts != Counts::default());
        sites.sort_by_key(|&(site, _)| site);
        (totals, sites)
    }
}

/// L2 takes one request from each unit in turn. Units go to the dies in turn too.
fn serve_in_turn(units: &[Unit], dies: &mut [L2], sites: &mut Sites) {
    let most = units.iter().map(|unit| unit.requests.len()).max();
    for turn in 0..most.unwrap_or(0) {
        for (index, unit) in units.iter().enumerate() {
            if let Some(request) = unit.requests.get(turn) {
                dies[index % dies.len()].serve(request, sites);
            }
        }
    }
}

fn in_parallel(units: &mut [Unit], threads: usize, work: impl Fn(usize, &mut Unit) + Sync) {
    let threads = threads.min(units.len());
    let left = Mutex::new(units.iter_mut().enumerate());
    let next = || left.lock().unwrap_or_else(PoisonError::into_inner).next();
    let take_all = || std::iter::from_fn(next).for_each(|(index, unit)| work(index, unit));
    thread::scope(|scope| {
        for _ in 1..threads {
            // If no thread can start, this one does the work.
            let _ = thread::Builder::new().spawn_scoped(scope, take_all);
        }
        take_all();
    });
}
