//! Each workload's time before and after.

use super::noise::median;
use super::search::{interleave, Bench, Flaw};
use super::timer::Timer;
use anyhow::Result;
use rocm_backend::Tuning;
use std::io::Write;
use std::time::Duration;

const HEADINGS: [&str; 3] = ["before", "after", "default"];
const ROUNDS: usize = 9;

/// What the tables of all the suites come to.
#[derive(Default)]
pub struct Summary {
    /// For each workload, `after / before` and `after / default`.
    ratios: [Vec<f64>; 2],
}

impl Summary {
    /// `tunings` are those of `HEADINGS`, perhaps without the last. They are timed afresh.
    pub fn add_table(
        &mut self,
        timer: &mut Timer,
        tunings: &[Tuning],
        goal: Duration,
        out: &mut impl Write,
    ) -> Result<()> {
        let headings = HEADINGS[..tunings.len()]
            .iter()
            .map(|it| format!("{it:>10}"));
        writeln!(out, "    {:<46}{}", "µs", String::from_iter(headings))?;
        for at in 0..timer.workloads() {
            let times = interleave(timer, at, tunings, (ROUNDS, goal))?;
            let times = Vec::from_iter(times.into_iter().map(|it| it.map(|it| median(&it))));
            let cells = times.iter().map(|time| match time {
                Ok(seconds) => format!("{:>10.1}", seconds * 1e6),
                Err(Flaw::Wrong(_)) => format!("{:>10}", "WRONG"),
                Err(Flaw::LacksMemory) => format!("{:>10}", "no room"),
            });
            writeln!(
                out,
                "    {:<46}{}",
                timer.workload(at),
                String::from_iter(cells)
            )?;
            for (ratios, other) in self.ratios.iter_mut().zip([0, 2]) {
                if let (Ok(after), Some(Ok(other))) = (&times[1], times.get(other)) {
                    ratios.push(after / other);
                }
            }
        }
        Ok(())
    }

    pub fn write(&self, out: &mut impl Write) -> Result<()> {
        for (ratios, other) in self.ratios.iter().zip(["before", "with the defaults"]) {
            let (Some(least), Some(most)) = ([f64::min, f64::max])
                .map(|pick| ratios.iter().copied().reduce(pick))
                .into()
            else {
                continue;
            };
            let mean = (ratios.iter().map(|it| it.ln()).sum::<f64>() / ratios.len() as f64).exp();
            writeln!(
                out,
                "{} workloads take {mean:.3} times as long as {other} (a geometric mean; \
                 from {least:.2} to {most:.2})",
                ratios.len()
            )?;
        }
        Ok(())
    }
}
