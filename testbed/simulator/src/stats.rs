//! Work done by each kernel, printed as the process ends.

use crate::lock;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::Mutex;

#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub dispatches: u64,
    pub instructions: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
}

impl Counters {
    fn add(&mut self, other: Counters) {
        self.dispatches += other.dispatches;
        self.instructions += other.instructions;
        self.bytes_read += other.bytes_read;
        self.bytes_written += other.bytes_written;
    }
}

pub static QUEUES: AtomicU64 = AtomicU64::new(0);
static BY_KERNEL: Mutex<BTreeMap<String, Counters>> = Mutex::new(BTreeMap::new());

pub fn record(kernel: &str, counters: Counters) {
    let mut by_kernel = lock(&BY_KERNEL);
    if by_kernel.is_empty() {
        // SAFETY: this library is never unloaded.
        unsafe { libc::atexit(print) };
    }
    by_kernel.entry(kernel.into()).or_default().add(counters);
}

extern "C" fn print() {
    let by_kernel = lock(&BY_KERNEL);
    let mut rows: Vec<_> = by_kernel
        .iter()
        .map(|(name, counters)| (name.as_str(), *counters))
        .collect();
    rows.sort_by_key(|(_, counters)| std::cmp::Reverse(counters.instructions));
    let mut total = Counters::default();
    rows.iter().for_each(|(_, counters)| total.add(*counters));
    rows.push(("total", total));
    let mut table =
        String::from("dispatches  instructions     bytes read  bytes written  kernel\n");
    for (name, row) in rows {
        let _ = writeln!(
            table,
            "{:>10} {:>13} {:>14} {:>14}  {name}",
            row.dispatches, row.instructions, row.bytes_read, row.bytes_written
        );
    }
    eprint!(
        "hardware queues: {}\n{table}",
        QUEUES.load(Ordering::Relaxed)
    );
}
