//! The things that are counted.

use enum_map::{Enum, EnumMap};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

/// Each is a sum, so that dispatches add up. Cache lines are counted by their bytes.
#[derive(Clone, Copy, Debug, Enum, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Count {
    Launches,
    Workgroups,
    Rounds,
    /// The workgroups that those rounds had room for.
    Slots,
    /// The waves that fit a SIMD, once for each launch.
    Occupancy,
    MatrixCycles,
    VectorCycles,
    /// Matrix and vector cycles, if every unit had as many as the busiest.
    BusiestCycles,
    ScalarInstructions,
    LdsCycles,
    /// The part of `LdsCycles` that bank conflicts add.
    LdsConflicts,
    /// The distinct bytes of each vector load and store.
    UsedBytes,
    /// The lines that hold them.
    TouchedBytes,
    /// The lines that loads bring into L0.
    FilledBytes,
    /// The part of `FilledBytes` that nothing read before the line left L0.
    WastedBytes,
    /// The lines that stores pass through to L2.
    StoredBytes,
    MemoryReadBytes,
    MemoryWrittenBytes,
    /// Waits that complete a vector load.
    Waits,
    /// Those that leave none outstanding.
    Drains,
    /// What the wave's loads had outstanding as each of `Waits` began.
    OutstandingBytes,
    /// The longest chain of loads that wait for each other, in each round.
    RoundTrips,
    /// The longest such chain of reads of the kernel's arguments, once for each launch.
    ArgumentTrips,
}

/// Signed, since one run may be taken from another.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<Count, i64>", into = "BTreeMap<Count, i64>")]
pub struct Counts(EnumMap<Count, i64>);

impl Counts {
    pub fn add(&mut self, other: &Counts, times: i64) {
        for (count, value) in &other.0 {
            self[count] += value * times;
        }
    }

    pub fn issue_cycles(&self) -> i64 {
        self[Count::MatrixCycles] + self[Count::VectorCycles]
    }

    /// The lines that pass between L0 and L2.
    pub fn moved_bytes(&self) -> i64 {
        self[Count::FilledBytes] + self[Count::StoredBytes]
    }
}

impl Index<Count> for Counts {
    type Output = i64;

    fn index(&self, count: Count) -> &i64 {
        &self.0[count]
    }
}

impl IndexMut<Count> for Counts {
    fn index_mut(&mut self, count: Count) -> &mut i64 {
        &mut self.0[count]
    }
}

impl From<BTreeMap<Count, i64>> for Counts {
    fn from(named: BTreeMap<Count, i64>) -> Self {
        Counts(named.into_iter().collect())
    }
}

impl From<Counts> for BTreeMap<Count, i64> {
    fn from(counts: Counts) -> Self {
        let nonzero = counts.0.into_iter().filter(|&(_, value)| value != 0);
        nonzero.collect()
    }
}

/// Counts by the address of the instruction that caused them, within its code object.
#[derive(Default)]
pub struct Sites(pub FxHashMap<u32, Counts>);

impl Sites {
    #[inline]
    pub fn at(&mut self, site: u32) -> &mut Counts {
        self.0.entry(site).or_default()
    }

    pub fn add(&mut self, other: &Sites) {
        for (&site, counts) in &other.0 {
            self.at(site).add(counts, 1);
        }
    }
}
