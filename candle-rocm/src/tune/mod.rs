//! `candle-rocm tune`: times each threshold's candidates on this GPU, and stores the fastest.

mod inputs;
mod noise;
mod search;
mod store;
mod suites;
mod table;
mod timer;
mod workload;

use anyhow::{anyhow, ensure, Context, Result};
use rocm_backend::{probe, GpuInfo, Setup, Tuning, TuningFile};
use search::{Bench, Event, Flaw, Search};
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use store::Store;
use suites::{Suite, SUITES};
use table::Summary;
use timer::{Gpu, Timer};

#[derive(clap::Args)]
pub struct Options {
    /// Tune only the keys that contain one of these
    keys: Vec<String>,
    /// The GPU's ordinal [default: the best GPU]
    #[arg(long, value_name = "N")]
    device: Option<usize>,
    /// The file to write [default: the one that programs read for this GPU]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Start from this file, and keep each of its values unless another is clearly faster
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Stop after about this long, and store what was found
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    seconds: u64,
    /// Divide the workloads' sizes, to try the command out. What it finds then suits no real model
    #[arg(long, value_name = "N", default_value = "1", requires = "output")]
    shrink: NonZeroUsize,
}

struct Tuner {
    gpu: Gpu,
    deadline: Duration,
    preferred: Tuning,
    start: Tuning,
    tuning: Tuning,
    /// The keys that are still to be chosen.
    open: Vec<&'static str>,
    has_seen_wrong: bool,
    summary: Summary,
}

pub fn run(options: &Options) -> Result<()> {
    let (start, mut out) = (Instant::now(), io::stdout());
    let device = crate::gpu::open(options.device)?;
    let info = device.as_rocm_device()?.backend().info().clone();
    let setup = probe::setup(&info)?;
    let (arch, keys) = (setup.arch.clone(), select(&options.keys, &setup, &info)?);
    let given = options.from.as_ref().map(|path| {
        TuningFile::read(path, &arch)
            .map_err(|unfit| anyhow!("cannot start from {path:?}: {unfit}"))
    });
    let given = given.transpose()?;
    let path = (options.output.as_deref().or(setup.file.path()))
        .context("tuning files are off (see CANDLE_ROCM_TUNING), so name one with --output")?;
    let store = Store::open(path, &arch)?;

    // Keys that this run does not reach keep what an earlier one found.
    let first = given.clone().or(store.former.clone());
    let first = first.unwrap_or_else(|| Tuning::new(&arch));
    let mut tuner = Tuner {
        gpu: Gpu {
            device,
            setup,
            shrink: options.shrink.get(),
            start,
        },
        deadline: Duration::from_secs(options.seconds),
        preferred: given.unwrap_or_else(|| Tuning::new(&arch)),
        start: first.clone(),
        tuning: first,
        open: keys.clone(),
        has_seen_wrong: false,
        summary: Summary::default(),
    };
    writeln!(
        out,
        "Tuning {} ({}) for up to {} s. Leave the GPU otherwise idle.",
        info.name, info.target, options.seconds
    )?;
    tuner.run_suites(&mut out)?;
    let is_fruitful = tuner.open.len() < keys.len();
    if is_fruitful {
        store.write(&TuningFile::text(&tuner.tuning, &arch))?;
    }

    writeln!(out)?;
    tuner.summary.write(&mut out)?;
    if !tuner.open.is_empty() {
        writeln!(out, "Left as they were: {}", tuner.open.join(", "))?;
    }
    if is_fruitful {
        let changes = tuner.tuning.changes_from(&Tuning::new(&arch)).len();
        let (path, seconds) = (&store.path, start.elapsed().as_secs());
        writeln!(
            out,
            "Wrote {path:?} after {seconds} s. Keys that differ from the defaults: {changes}"
        )?;
    }
    ensure!(
        !tuner.has_seen_wrong,
        "some candidates gave wrong results, and were passed over; please report the lines above"
    );
    ensure!(
        is_fruitful,
        "there was no time or no memory to tune any key, so nothing was written"
    );
    Ok(())
}

fn select(parts: &[String], setup: &Setup, gpu: &GpuInfo) -> Result<Vec<&'static str>> {
    let tuning = Tuning::new(&setup.arch);
    let mut keys = Vec::from_iter(SUITES.iter().flat_map(|suite| suite.keys(&tuning)));
    // A variable, or a library that is missing, would make their candidates all the same.
    keys.retain(|key| setup.blas.is_none() || !key.starts_with("blas."));
    let wants = |key: &&str| parts.is_empty() || parts.iter().any(|part| key.contains(part));
    let is_miopens = |key: &&str| key.starts_with("miopen.");
    let wants_miopen = keys.iter().any(|key| is_miopens(key) && wants(key));
    if setup.miopen.is_some() || (wants_miopen && !probe::miopen_serves(gpu)) {
        keys.retain(|key| !is_miopens(key));
    }
    for part in parts {
        ensure!(
            keys.iter().any(|key| key.contains(part)),
            "no key contains `{part}`; those that can be tuned are {}",
            keys.join(", ")
        );
    }
    keys.retain(wants);
    Ok(keys)
}

impl Tuner {
    fn run_suites(&mut self, out: &mut impl Write) -> Result<()> {
        let mut plan = Vec::from_iter(SUITES.iter().map(|suite| (suite, suite.keys(&self.start))));
        plan.retain_mut(|(_, keys)| {
            keys.retain(|key| self.open.contains(key));
            !keys.is_empty()
        });
        // A suite's references and table cost about as much as one more key.
        let cost = |(suite, keys): &(&Suite, Vec<_>)| {
            (suite.workloads().count() * (keys.len() + 1)) as u32
        };
        for (at, part @ (suite, keys)) in plan.iter().enumerate() {
            let now = self.gpu.start.elapsed();
            let Some(left) = self.deadline.checked_sub(now) else {
                return Ok(writeln!(out, "\nThe time is up. --seconds allows more.")?);
            };
            writeln!(
                out,
                "\n[{}/{}, {} s] {}",
                at + 1,
                plan.len(),
                now.as_secs(),
                suite.name
            )?;
            let share = left * cost(part) / plan[at..].iter().map(cost).sum();
            (self.run_suite(suite, keys, now + share, out))
                .context("the tune was given up, and nothing was written")?;
        }
        Ok(())
    }

    fn run_suite(
        &mut self,
        suite: &Suite,
        keys: &[&str],
        goal: Duration,
        out: &mut impl Write,
    ) -> Result<()> {
        let mut timer = Timer::new(&self.gpu, suite.pin, suite.workloads().count())?;
        for workload in suite.workloads() {
            if timer.now() >= self.deadline {
                return Ok(());
            }
            if !timer.load(workload)? {
                writeln!(out, "  {workload} is left out, for lack of memory")?;
            }
        }
        if timer.workloads() == 0 {
            return Ok(());
        }
        let open = self.open.len();
        let mut tell = |event: Event| {
            match event {
                Event::Rejected(key, value, Flaw::LacksMemory) => {
                    writeln!(out, "  {key} = {value} needs more memory than there is")
                }
                Event::Rejected(key, value, Flaw::Wrong(reason)) => {
                    self.has_seen_wrong = true;
                    writeln!(out, "  {key} = {value} is WRONG on {reason}")
                }
                Event::Chosen(key, former, value) => {
                    self.open.retain(|open| *open != key);
                    match former == value {
                        true => writeln!(out, "  {key} stays {value}"),
                        false => writeln!(out, "  {key} goes from {former} to {value}"),
                    }
                }
            }?;
            Ok(())
        };
        let mut search = Search {
            bench: &mut timer,
            preferred: &self.preferred,
            goal,
            deadline: self.deadline,
            tell: &mut tell,
        };
        search.run(keys, &mut self.tuning)?;
        if self.open.len() == open {
            return Ok(());
        }
        let defaults = Tuning::new(&self.gpu.setup.arch);
        let mut tunings = vec![self.start.clone(), self.tuning.clone()];
        if !self.start.changes_from(&defaults).is_empty() {
            tunings.push(defaults);
        }
        self.summary.add_table(&mut timer, &tunings, goal, out)
    }
}
