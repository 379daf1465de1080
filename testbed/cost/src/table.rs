//! A report as text: tables by kernel, and then the worst instructions.

use crate::counts::Count::*;
use crate::counts::{Count, Counts};
use crate::report::Report;
use std::cmp::Reverse;
use std::fmt;

/// A count, or a ratio of two. The ratio of nothing to nothing is a NaN.
pub struct Figure {
    pub title: &'static str,
    pub value: fn(&Counts) -> f64,
}

const fn figure(title: &'static str, value: fn(&Counts) -> f64) -> Figure {
    Figure { title, value }
}

fn ratio(counts: &Counts, over: Count, under: Count) -> f64 {
    counts[over] as f64 / counts[under] as f64
}

/// Each table's title and columns.
#[rustfmt::skip]
pub const FIGURES: [(&str, &[Figure]); 3] = [
    ("Cycles", &[
        figure("launches", |c| c[Launches] as f64),
        figure("issue", |c| c.issue_cycles() as f64),
        figure("matrix", |c| c[MatrixCycles] as f64),
        figure("vector", |c| c[VectorCycles] as f64),
        figure("scalar", |c| c[ScalarInstructions] as f64),
        figure("LDS", |c| c[LdsCycles] as f64),
        figure("conflicts", |c| c[LdsConflicts] as f64),
        figure("balance %", |c| 100.0 * c.issue_cycles() as f64 / c[BusiestCycles] as f64),
    ]),
    ("Bytes", &[
        figure("used", |c| c[UsedBytes] as f64),
        figure("touched", |c| c[TouchedBytes] as f64),
        figure("moved", |c| c.moved_bytes() as f64),
        figure("filled", |c| c[FilledBytes] as f64),
        figure("wasted", |c| c[WastedBytes] as f64),
        figure("stored", |c| c[StoredBytes] as f64),
        figure("mem read", |c| c[MemoryReadBytes] as f64),
        figure("mem write", |c| c[MemoryWrittenBytes] as f64),
    ]),
    ("Latency", &[
        figure("waits", |c| c[Waits] as f64),
        figure("drains", |c| c[Drains] as f64),
        figure("in flight", |c| ratio(c, OutstandingBytes, Waits)),
        figure("trips", |c| c[RoundTrips] as f64),
        figure("arg trips", |c| c[ArgumentTrips] as f64),
        figure("occupancy", |c| ratio(c, Occupancy, Launches)),
        figure("rounds", |c| c[Rounds] as f64),
        figure("full %", |c| 100.0 * ratio(c, Workgroups, Slots)),
    ]),
];

/// What instructions are ranked by, and a figure to show beside it.
#[rustfmt::skip]
const RANKINGS: [[Figure; 2]; 4] = [
    [figure("conflicts", |c| c[LdsConflicts] as f64), figure("of LDS %", |c| 100.0 * ratio(c, LdsConflicts, LdsCycles))],
    [figure("wasted", |c| c[WastedBytes] as f64), figure("of fill %", |c| 100.0 * ratio(c, WastedBytes, FilledBytes))],
    [figure("drains", |c| c[Drains] as f64), figure("in flight", |c| ratio(c, OutstandingBytes, Waits))],
    [figure("vector", |c| c[VectorCycles] as f64), figure("matrix", |c| c[MatrixCycles] as f64)],
];
const WORST_IN_ALL: usize = 10;
const WORST_PER_KERNEL: usize = 3;

/// Four digits or fewer, with k, M or G for powers of 1000.
pub fn abbreviated(value: f64) -> String {
    if !value.is_finite() {
        return "-".into();
    }
    let units = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let fits = |&(unit, _): &(f64, _)| value.abs() >= f64::max(unit, 1e4);
    match units.into_iter().find(fits) {
        Some((unit, letter)) => {
            let scaled = value / unit;
            let decimals = 3 - scaled.abs().log10().min(3.0) as usize;
            format!("{scaled:.decimals$}{letter}")
        }
        None if value.fract() != 0.0 && value.abs() < 100.0 => format!("{value:.1}"),
        None => format!("{value:.0}"),
    }
}

/// Templates and Tensile give kernels names of hundreds of letters.
fn shortened(name: &str) -> String {
    const LONGEST: usize = 72;
    match name.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}...", &name[..end]),
        None => name.into(),
    }
}

fn heading(out: &mut fmt::Formatter, figures: &[Figure], last: &str) -> fmt::Result {
    writeln!(out)?;
    (figures.iter()).try_for_each(|figure| write!(out, "{:>10}", figure.title))?;
    writeln!(out, "  {last}")
}

fn row(out: &mut fmt::Formatter, figures: &[Figure], counts: &Counts, last: &str) -> fmt::Result {
    for figure in figures {
        write!(out, "{:>10}", abbreviated((figure.value)(counts)))?;
    }
    writeln!(out, "  {last}")
}

impl Report {
    /// The kernel, text and counts of the instructions that have the most of a figure.
    fn worst(&self, figure: &Figure) -> Vec<(&str, &str, &Counts)> {
        let rank = |&(_, _, counts): &(_, _, &Counts)| Reverse((figure.value)(counts) as i64);
        let mut worst = Vec::new();
        for (name, kernel) in &self.kernels {
            let all = kernel.instructions.iter();
            let mut own = Vec::from_iter(all.map(|(text, counts)| (&**name, &**text, counts)));
            own.retain(|entry| rank(entry).0 > 0);
            own.sort_by_key(rank);
            worst.extend(own.into_iter().take(WORST_PER_KERNEL));
        }
        worst.sort_by_key(rank);
        worst.truncate(WORST_IN_ALL);
        worst
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut kernels = Vec::from_iter(self.kernels());
        kernels.sort_by_key(|(_, counts)| Reverse(counts.issue_cycles()));
        let total = self.total();
        kernels.push(("total", &total));
        for (title, figures) in FIGURES {
            heading(out, figures, &format!("{title}, by kernel"))?;
            for (name, counts) in &kernels {
                row(out, figures, counts, &shortened(name))?;
            }
        }
        for figures in &RANKINGS {
            let worst = self.worst(&figures[0]);
            if !worst.is_empty() {
                let what = match figures[0].title {
                    "vector" => "basic blocks, by their first instruction",
                    _ => "instructions",
                };
                heading(out, figures, &format!("Worst {what}"))?;
            }
            for (kernel, text, counts) in worst {
                row(
                    out,
                    figures,
                    counts,
                    &format!("{}: {text}", shortened(kernel)),
                )?;
            }
        }
        Ok(())
    }
}
