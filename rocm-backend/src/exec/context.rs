//! What all work on one GPU shares. It lasts as long as the process.

use super::faults::Faults;
use super::trace::Trace;
use crate::arch::UNKNOWN_TARGET;
use crate::error::{Error, Result};
use crate::hip::{diagnose, fork, hiprtc, GpuInfo, Hip, Stream};
use crate::memory::GpuMemory;
use crate::settings;
use parking_lot::Mutex;

pub struct Context {
    pub hip: &'static Hip,
    pub ordinal: usize,
    pub info: GpuInfo,
    pub stream: Stream,
    pub memory: GpuMemory,
    pub faults: Faults,
    pub trace: Option<Mutex<Trace>>,
}

impl Context {
    pub fn open(ordinal: usize) -> Result<Self> {
        let hip = Hip::get()?;
        let info = hip.describe(ordinal)?;
        if let Some(problem) =
            diagnose::override_problem().filter(|_| info.target == UNKNOWN_TARGET)
        {
            let reason = problem.to_string();
            return Err(Error::NoGpu { reason });
        }
        let is_exact = settings::exact_allocation()?;
        hip.make_current(ordinal)?;
        let stream = Stream::new(hip)?;
        hiprtc::load(hip);
        let memory = GpuMemory::new(hip, stream, &info);
        memory.allocator().exact = is_exact;
        Ok(Self {
            hip,
            ordinal,
            info,
            stream,
            memory,
            faults: Faults::new(hip, stream)?,
            trace: Trace::start(hip, stream, ordinal)?.map(Mutex::new),
        })
    }

    pub fn make_current(&self) -> Result<()> {
        fork::check()?;
        self.hip.make_current(self.ordinal)
    }

    /// `wait` returns once the stream has done all that is on it now. Then this does what is due.
    pub fn wait(&self, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        self.make_current()?;
        self.faults.wait(wait)?;
        self.memory.trim()?;
        (self.trace.as_ref()).map_or(Ok(()), |trace| trace.lock().write())
    }

    #[inline]
    pub fn traced(
        &self,
        op: &'static str,
        kernel: impl FnOnce() -> String,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        match &self.trace {
            None => launch(),
            Some(trace) => trace.lock().timed(op, kernel(), launch),
        }
    }
}
