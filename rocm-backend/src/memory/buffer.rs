//! Handles to device memory, which get it when a launch first needs it.

use super::allocator::Block;
use super::Packing;
use crate::gpu::Gpu;
use crate::{Error, Result};
use candle_kernels::hip::args::Address;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

/// A tensor's hold on device memory. Ops name the same memory through views.
#[derive(Debug)]
pub struct Buffer(Handle);

/// An op's use of device memory.
#[derive(Clone)]
pub struct Handle(Arc<Slot>);

struct Slot {
    gpu: &'static Gpu,
    bytes: usize,
    packing: Packing,
    block: OnceLock<Block>,
    /// Whether one upload or op has written all of it.
    filled: AtomicBool,
    /// Whether a caller has its address.
    exposed: AtomicBool,
    /// If it holds quantized blocks, a bound on their finite weights.
    weight_bound: OnceLock<f32>,
    /// Why it does not hold what it should.
    failure: OnceLock<Arc<Error>>,
}

impl Buffer {
    pub(crate) fn new(gpu: &'static Gpu, bytes: usize, packing: Packing) -> Self {
        Self(Handle(Arc::new(Slot {
            gpu,
            bytes,
            packing,
            block: OnceLock::new(),
            filled: AtomicBool::new(false),
            exposed: AtomicBool::new(false),
            weight_bound: OnceLock::new(),
            failure: OnceLock::new(),
        })))
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    pub fn set_weight_bound(&self, bound: f32) {
        self.0 .0.weight_bound.get_or_init(|| bound);
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.0
    }
}

impl Handle {
    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    /// The tensor's hold, if it lasts, and every view. Once pending ops have them all, nobody else
    /// can come to read the memory.
    pub fn references(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    pub fn mark_filled(&self) {
        self.0.filled.store(true, Ordering::Relaxed);
    }

    pub fn mark_exposed(&self) {
        self.0.exposed.store(true, Ordering::Relaxed);
    }

    pub fn is_exposed(&self) -> bool {
        self.0.exposed.load(Ordering::Relaxed)
    }

    pub fn is_filled(&self) -> bool {
        self.0.filled.load(Ordering::Relaxed)
    }

    pub fn weight_bound(&self) -> f32 {
        self.0.weight_bound.get().copied().unwrap_or_default()
    }

    pub fn mark_failed(&self, why: &Arc<Error>) {
        self.0.failure.get_or_init(|| why.clone());
    }

    pub fn failure(&self) -> Option<&Arc<Error>> {
        self.0.failure.get()
    }

    pub fn is_on(&self, gpu: &Gpu) -> bool {
        std::ptr::eq(self.0.gpu, gpu)
    }

    /// Allocates on first use. The GPU must be the thread's current one.
    pub fn address(&self) -> Result<Address> {
        let Slot {
            gpu, bytes, block, ..
        } = &*self.0;
        if block.get().is_none() && *bytes > 0 {
            let mut allocator = gpu.allocator.lock();
            if let Err(spare) = block.set(allocator.allocate(*bytes, self.0.packing, *gpu)?) {
                allocator.free(spare);
            }
        }
        Ok(block.get().map_or(Address(0), |block| block.address))
    }
}

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl std::fmt::Debug for Handle {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} bytes on GPU {}", self.bytes(), self.0.gpu.ordinal)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(block) = self.block.take() {
            self.gpu.allocator.lock().free(block);
        }
    }
}
