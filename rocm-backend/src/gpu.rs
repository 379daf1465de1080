//! What a process keeps for one GPU. Every `Device` with the same ordinal shares it, because
//! Candle lets their tensors meet in one op, and because each further queue costs idle power.

use crate::custom::CustomModules;
use crate::error::notice;
use crate::fault::FaultSlot;
use crate::fusion::Windows;
use crate::kernels::Kernels;
use crate::memory::{Allocator, DeviceMemory, Readback, Staging};
use crate::runtime::{machine, Blas, GpuInfo, Hip, Refusal, Stream};
use crate::trace::Trace;
use crate::{settings, Error, Result};
use candle_kernels::hip::args::Address;
use parking_lot::{Mutex, MutexGuard};

/// Locks are taken in the order of the fields.
pub struct Gpu {
    pub hip: &'static Hip,
    pub ordinal: usize,
    pub info: GpuInfo,
    pub stream: Stream,
    is_traced: bool,
    pub windows: Mutex<Windows>,
    queue: Mutex<Queue>,
    pub readback: Mutex<Readback>,
    pub allocator: Mutex<Allocator>,
    /// From dropped devices, whose kernels may still be running.
    pub spare_fault_slots: Mutex<Vec<&'static FaultSlot>>,
    pub custom_modules: Mutex<CustomModules>,
    /// For callers, whose settings on it must not reach our products.
    pub lent_blas: Mutex<Option<Blas>>,
}

/// What putting work on the stream needs. An op's launches all happen under one lock of it.
pub struct Queue {
    pub kernels: Kernels,
    pub staging: Staging,
    /// Unset until a product needs it, and then `None` if rocBLAS cannot serve this GPU.
    pub blas: Option<Option<Blas>>,
    blas_requests: u64,
    pub trace: Option<Trace>,
}

/// The work that one `Device` has been given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    pub ops: u64,
    /// Launches of our kernels.
    pub launches: u64,
    pub blas_calls: u64,
}

impl Gpu {
    pub fn get(ordinal: usize) -> Result<&'static Self> {
        static OPEN: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock();
        if let Some(gpu) = open.iter().find(|gpu| gpu.ordinal == ordinal) {
            return Ok(gpu);
        }
        let gpu = Box::leak(Box::new(Self::open(ordinal)?));
        open.push(gpu);
        Ok(gpu)
    }

    fn open(ordinal: usize) -> Result<Self> {
        let hip = Hip::get()?;
        let info = hip.describe(ordinal)?;
        if let Some(problem) = machine::override_problem().filter(|_| info.target == "gfx000") {
            return Err(Error::NoGpu {
                reason: problem.to_string(),
            });
        }
        let mut allocator = Allocator::new(idle_limit(info.memory, info.integrated));
        allocator.exact = settings::exact_allocation()?;
        hip.make_current(ordinal)?;
        let stream = Stream::new(hip)?;
        let queue = Queue {
            kernels: Kernels::new(hip, &info.target),
            staging: Staging::new(hip)?,
            blas: None,
            blas_requests: 0,
            trace: Trace::start(hip, stream, ordinal)?,
        };
        Ok(Self {
            hip,
            ordinal,
            info,
            stream,
            is_traced: queue.trace.is_some(),
            windows: Mutex::default(),
            queue: Mutex::new(queue),
            readback: Mutex::new(Readback::new(hip)?),
            allocator: Mutex::new(allocator),
            spare_fault_slots: Mutex::default(),
            custom_modules: Mutex::default(),
            lent_blas: Mutex::default(),
        })
    }

    pub fn make_current(&self) -> Result<()> {
        self.hip.make_current(self.ordinal)
    }

    pub fn trace(&self, record: impl FnOnce(&mut Trace) -> Result<()>) -> Result<()> {
        if !self.is_traced {
            return Ok(());
        }
        self.queue.lock().trace.as_mut().map_or(Ok(()), record)
    }

    pub fn lock_queue(&self) -> Result<MutexGuard<'_, Queue>> {
        self.make_current()?;
        Ok(self.queue.lock())
    }
}

/// How much freed memory the allocator may keep. An integrated GPU's is the system's own.
fn idle_limit(memory: usize, integrated: bool) -> usize {
    match integrated {
        true => (memory / 16).max(2 << 30).min(memory / 4),
        false => memory / 4,
    }
}

impl Queue {
    pub fn blas(&mut self, gpu: &Gpu) -> Option<&mut Blas> {
        if self.blas.is_none() {
            // While memory is short, each try comes after twice as many products as the last.
            self.blas_requests += 1;
            if self.blas_requests.is_power_of_two() {
                self.start_blas(gpu);
            }
        }
        self.blas.as_mut()?.as_mut()
    }

    fn start_blas(&mut self, gpu: &Gpu) {
        let start = || Blas::new(gpu.hip, &gpu.stream, &gpu.info);
        let started = start().or_else(|refusal| {
            if refusal.is_final || gpu.allocator.lock().trim_to(0, gpu).is_err() {
                return Err(refusal);
            }
            start()
        });
        let Refusal { error, is_final } = match started {
            Ok(blas) => return self.blas = Some(Some(blas)),
            Err(refusal) => refusal,
        };
        self.blas = is_final.then_some(None);
        if is_final || self.blas_requests == 1 {
            let reason = match error {
                Error::Library { reason, .. } => reason,
                other => other.to_string(),
            };
            notice(format_args!(
                "matmul uses our own kernels, not rocBLAS: {reason}"
            ));
        }
    }
}

impl DeviceMemory for Gpu {
    fn reserve(&self, bytes: usize) -> Result<Option<Address>> {
        self.hip.allocate(bytes)
    }

    fn release(&self, segment: Address) -> Result<()> {
        self.stream.synchronize()?;
        // SAFETY: the allocator releases only segments with no live block, and the work that
        // used their blocks has finished.
        unsafe { self.hip.free(segment) }
    }

    fn available(&self) -> Result<usize> {
        self.hip.free_memory()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_integrated_gpu_keeps_little_of_the_systems_memory() {
        assert_eq!(super::idle_limit(128 << 30, true), 8 << 30);
        assert_eq!(super::idle_limit(16 << 30, true), 2 << 30);
        assert_eq!(super::idle_limit(120 << 30, false), 30 << 30);
    }
}
