//! The allocator of one GPU, over HIP.

use super::allocator::{Allocator, DeviceMemory, MemoryUse};
use super::free_blocks::Block;
use super::packing::Packing;
use crate::error::{Error, Result};
use crate::hip::{GpuInfo, Hip, Stream};
use candle_kernels::hip::args::Address;
use parking_lot::{Mutex, MutexGuard};

/// Calls that may reach the driver need the GPU to be the thread's current one.
pub struct GpuMemory {
    allocator: Mutex<Allocator>,
    driver: Driver,
    /// `None` for an integrated GPU, which may have more than it reports.
    capacity: Option<usize>,
}

struct Driver {
    hip: &'static Hip,
    stream: Stream,
}

/// How much freed memory the allocator may keep. An integrated GPU's is the system's own.
fn idle_limit(memory: usize, integrated: bool) -> usize {
    match integrated {
        true => (memory / 16).max(2 << 30).min(memory / 4),
        false => memory / 4,
    }
}

impl GpuMemory {
    pub fn new(hip: &'static Hip, stream: Stream, info: &GpuInfo) -> Self {
        Self {
            allocator: Mutex::new(Allocator::new(idle_limit(info.memory, info.integrated))),
            driver: Driver { hip, stream },
            capacity: (!info.integrated).then_some(info.memory),
        }
    }

    pub fn allocator(&self) -> MutexGuard<'_, Allocator> {
        self.allocator.lock()
    }

    pub fn allocate(&self, bytes: usize, packing: Packing) -> Result<Block> {
        self.allocator().allocate(bytes, packing, &self.driver)
    }

    pub fn free(&self, block: Block) {
        self.allocator().free(block)
    }

    /// Brings the cache within its bound.
    pub fn trim(&self) -> Result<()> {
        self.allocator().trim(&self.driver)
    }

    pub fn release_cache(&self) -> Result<()> {
        self.allocator().trim_to(0, &self.driver)
    }

    pub fn usage(&self) -> MemoryUse {
        self.allocator().usage
    }

    pub fn could_hold(&self, bytes: usize) -> bool {
        self.capacity.is_none_or(|capacity| bytes <= capacity)
    }

    /// Whether the error may pass once other work has freed its memory.
    pub fn may_have_room_later(&self, error: &Error) -> bool {
        matches!(*error, Error::OutOfMemory { asked, .. } if self.could_hold(asked))
    }
}

impl DeviceMemory for Driver {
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
