//! Checks and times workloads on the GPU.

use super::inputs::Inputs;
use super::search::{Bench, Flaw};
use super::workload::{Step, Workload};
use crate::agreement::agree;
use anyhow::{Context, Result};
use candle_core::{Device, Tensor};
use rocm_backend::{Setup, Target, Tuning};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Long enough to hide the wait that ends a batch.
const BATCH_SECONDS: f64 = 4e-3;
const MAX_STEPS: f64 = 2000.;
/// More than the largest cache of any GPU.
const COPIES_BYTES: usize = 320 << 20;
/// An integrated GPU's memory is the system's.
const MAX_BYTES: usize = 6 << 30;

/// What all the suites share.
pub struct Gpu {
    pub device: Device,
    pub setup: Setup,
    pub shrink: usize,
    pub start: Instant,
}

pub struct Timer<'a> {
    gpu: &'a Gpu,
    /// Applies to every tuning that is tried.
    pin: fn(&mut Tuning),
    /// What the operands may take in all, and the copies of one workload's weights.
    room: [usize; 2],
    loaded: Vec<Loaded>,
}

struct Loaded {
    workload: Workload,
    step: Step,
    /// Timed runs take another operand than checked ones, so that no right answer lies in memory
    /// for a kernel that leaves a part unwritten.
    checked: Tensor,
    timed: Tensor,
    expected: Vec<Tensor>,
    /// In a batch. It is the same for all tunings, so that the wait at the end weighs alike on each.
    steps: usize,
}

pub struct Run {
    workload: usize,
    target: Arc<Target>,
}

impl<'a> Timer<'a> {
    pub fn new(gpu: &'a Gpu, pin: fn(&mut Tuning), workloads: usize) -> Result<Self> {
        let backend = gpu.device.as_rocm_device()?.backend();
        backend.release_cached_memory()?;
        // The rest is for results and scratch, and for whatever else uses the GPU.
        let all = (backend.free_memory()? / 2).min(MAX_BYTES);
        let copies = (all * 3 / 4 / workloads).min(COPIES_BYTES);
        Ok(Self {
            gpu,
            pin,
            room: [all, if gpu.shrink == 1 { copies } else { 0 }],
            loaded: Vec::new(),
        })
    }

    /// False if there is no room for it.
    pub fn load(&mut self, workload: Workload) -> Result<bool> {
        let Gpu { device, shrink, .. } = self.gpu;
        let (dtype, room) = (workload.1, self.room[1]);
        let on_gpu = || {
            let (checked, mut step) =
                workload.build(&mut Inputs::new(device, [dtype; 2], *shrink, room))?;
            let timed = checked.neg()?;
            let _results = step(&timed)?;
            device.synchronize()?;
            Ok((checked, timed, step))
        };
        let (checked, timed, step) = match on_gpu() {
            Ok(parts) if device.as_rocm_device()?.memory_use().live <= self.room[0] => parts,
            Ok(_) => return Ok(false),
            Err(error) => {
                return match self.flaw(workload, error)? {
                    Flaw::LacksMemory => Ok(false),
                    Flaw::Wrong(reason) => Err(anyhow::Error::msg(reason)),
                }
            }
        };
        let types = [dtype, workload.reference_type()];
        let (x, mut on_cpu) = workload.build(&mut Inputs::new(&Device::Cpu, types, *shrink, 0))?;
        self.loaded.push(Loaded {
            workload,
            step,
            checked,
            timed,
            expected: on_cpu(&x)?,
            steps: 1,
        });
        Ok(true)
    }

    pub fn workload(&self, at: usize) -> Workload {
        self.loaded[at].workload
    }

    /// What an error says of a candidate. It fails if the GPU no longer works at all.
    fn flaw(&self, workload: Workload, error: anyhow::Error) -> Result<Flaw> {
        let text = format!("{workload}: {error}");
        let text = text.lines().next().unwrap_or_default().to_owned();
        // Later ops of the batch may have failed too, and must not be laid to the next candidate.
        let _ = self.gpu.device.synchronize();
        let works = || {
            Tensor::new(1f32, &self.gpu.device)?
                .neg()?
                .to_scalar::<f32>()
        };
        works().with_context(|| format!("the GPU stopped working at {text}"))?;
        Ok(match text.contains("out of GPU memory") {
            true => Flaw::LacksMemory,
            false => Flaw::Wrong(text),
        })
    }

    fn run(&self, workload: usize, tuning: &Tuning) -> Run {
        let mut target = self.gpu.setup.target_with(tuning.clone());
        (self.pin)(&mut target.tuning);
        let target = target.into();
        Run { workload, target }
    }

    /// The seconds that a step takes, by the wall clock, so that launches count.
    fn batch(&mut self, run: &Run, steps: usize) -> Result<f64> {
        let backend = self.gpu.device.as_rocm_device()?.backend();
        let Loaded { step, timed, .. } = &mut self.loaded[run.workload];
        // Each step starts before the next is recorded, so that none share a launch.
        let mut go = |steps: usize| {
            for _ in 0..steps {
                let _results = step(timed)?;
                backend.flush()?;
            }
            self.gpu.device.synchronize()
        };
        backend.retune(&run.target)?;
        if steps > 1 {
            go(1)?;
        }
        let start = Instant::now();
        go(steps)?;
        Ok(start.elapsed().as_secs_f64() / steps as f64)
    }

    fn verify(&mut self, run: &Run) -> Result<()> {
        (self.gpu.device.as_rocm_device()?.backend()).retune(&run.target)?;
        let loaded = &mut self.loaded[run.workload];
        for (found, expected) in (loaded.step)(&loaded.checked)?.iter().zip(&loaded.expected) {
            agree(found, expected, loaded.workload.tolerance())?;
        }
        Ok(())
    }

    fn warm_up_and_check(&mut self, run: Run) -> Result<Run> {
        self.batch(&run, 1)?;
        self.gpu.device.as_rocm_device()?.wait_for_kernels();
        self.verify(&run)?;
        // A short batch is mostly its wait, so it grows until the fastest tuning fills the time.
        loop {
            let steps = self.loaded[run.workload].steps;
            let enough = (BATCH_SECONDS / self.batch(&run, steps)?).min(MAX_STEPS) as usize;
            if enough <= steps * 3 / 2 {
                return Ok(run);
            }
            self.loaded[run.workload].steps = enough;
        }
    }
}

impl Bench for Timer<'_> {
    type Run = Run;

    fn workloads(&self) -> usize {
        self.loaded.len()
    }

    fn check(&mut self, workload: usize, tuning: &Tuning) -> Result<Result<Run, Flaw>> {
        match self.warm_up_and_check(self.run(workload, tuning)) {
            Ok(run) => Ok(Ok(run)),
            Err(error) => self.flaw(self.workload(workload), error).map(Err),
        }
    }

    fn seconds(&mut self, run: &Run) -> Result<f64> {
        self.batch(run, self.loaded[run.workload].steps)
    }

    fn now(&self) -> Duration {
        self.gpu.start.elapsed()
    }
}

#[cfg(test)]
mod tests;
