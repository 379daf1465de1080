//! The memory that is in use, and the work that has been done.

use super::ops::Device;
use crate::error::Result;
use crate::exec::{threads, Counters};
use crate::hip::fork;
use crate::memory::MemoryUse;

impl Device {
    /// It starts no pending op, so a look changes nothing that is fused. What the calling thread's
    /// pending ops will take and free is counted as if they had run.
    pub fn memory_use(&self) -> MemoryUse {
        if fork::is_child() {
            return MemoryUse::default();
        }
        let _drained = self.gpu.drain();
        let mut usage = self.gpu.context.memory.usage();
        threads::for_each_recorder(self.gpu, |own| {
            let (owed, freed) = own.memory_to_come();
            usage.live = usage.live.saturating_sub(freed).saturating_add(owed);
        });
        usage.reserved = usage.reserved.max(usage.live);
        usage.peak = usage.peak.max(usage.reserved);
        usage
    }

    /// What the driver says that no process holds.
    pub fn free_memory(&self) -> Result<usize> {
        self.gpu.context.make_current()?;
        self.gpu.context.hip.free_memory()
    }

    /// Starts [`MemoryUse::peak`] again, from what is reserved once this thread's ops have started.
    pub fn reset_peak_memory(&self) {
        if self.flush().is_ok() {
            let usage = &mut self.gpu.context.memory.allocator().usage;
            usage.peak = usage.reserved;
        }
    }

    /// From now on each buffer on this GPU is one `hipMalloc` of its exact size, or is cached.
    pub fn set_exact_allocation(&self, exact: bool) {
        if self.flush().is_ok() {
            self.gpu.context.memory.allocator().exact = exact;
        }
    }

    /// It first starts the pending ops of any thread that are all that keeps some memory.
    pub fn release_cached_memory(&self) -> Result<()> {
        self.gpu.context.make_current()?;
        threads::flush(self.gpu);
        self.gpu.release_memory();
        self.gpu.drain();
        self.gpu.context.memory.release_cache()
    }

    /// Once the calling thread's pending ops have started.
    pub fn counters(&self) -> Counters {
        if self.flush().is_err() {
            return Counters::default();
        }
        let plans_cached = self.gpu.drain().cached_plans() as u64;
        let driver_allocations = self.gpu.context.memory.allocator().driver_allocations;
        Counters {
            plans_cached,
            driver_allocations,
            ..*self.client.counters.lock()
        }
    }
}
