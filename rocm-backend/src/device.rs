//! A caller's handle to a GPU, and the one point where ops are submitted.

use crate::fusion::Pending;
use crate::gpu::{Counters, Gpu};
use crate::launch::Limits;
use crate::memory::{Packing, Readback};
use crate::submitter::Submitter;
use crate::{settings, Buffer, Error, GpuInfo, MemoryUse, Op, Result};
use candle_kernels::hip::args::Address;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;

/// Devices with the same ordinal share a stream and memory, but each hears only of its own
/// ops' faults.
pub struct Device {
    pub(crate) gpu: &'static Gpu,
    pub(crate) submitter: Arc<Submitter>,
    fuses: AtomicBool,
}

impl Device {
    pub fn open(ordinal: usize) -> Result<Self> {
        Self::with_limits(ordinal, Limits::DEFAULT)
    }

    pub(crate) fn with_limits(ordinal: usize, limits: Limits) -> Result<Self> {
        let gpu = Gpu::get(ordinal)?;
        Ok(Self {
            gpu,
            submitter: Arc::new(Submitter::new(gpu, limits)?),
            fuses: settings::fusion()?.into(),
        })
    }

    pub fn ordinal(&self) -> usize {
        self.gpu.ordinal
    }

    pub fn info(&self) -> &GpuInfo {
        &self.gpu.info
    }

    /// A handle that has no memory yet.
    pub fn buffer(&self, bytes: usize) -> Buffer {
        Buffer::new(self.gpu, bytes, Packing::Loose)
    }

    /// The same, for one of a model's weights. Told all their `sizes`, it packs them tightly.
    pub fn lasting_buffer(&self, bytes: usize, sizes: impl IntoIterator<Item = usize>) -> Buffer {
        Buffer::new(self.gpu, bytes, Packing::among(bytes, sizes))
    }

    /// Every op passes through here. It is checked at once, and started now or by a later call.
    #[inline]
    pub fn submit(&self, op: Op) -> Result<()> {
        // An op is large, so it is built where it will stay.
        self.admit(Pending::new(op, self.submitter.clone()))
    }

    fn admit(&self, pending: Box<Pending>) -> Result<()> {
        let op = &pending.op;
        op.check(self.gpu)?;
        let mut windows = self.gpu.windows.lock();
        windows.make_way(op, self.gpu)?;
        self.submitter.counters.lock().ops += 1;
        self.gpu.trace(|trace| {
            trace.submitted(op);
            Ok(())
        })?;
        let is_exposed = op
            .inputs
            .iter()
            .chain([&op.output])
            .any(|view| view.buffer.is_exposed());
        match self.fuses.load(Ordering::Relaxed) && !is_exposed {
            true => windows.own().push(pending),
            false => windows.own().start_at_once(op, &self.submitter),
        }
    }

    /// Starts this device's pending ops, and does not wait for them.
    pub fn flush(&self) -> Result<()> {
        self.gpu.windows.lock().flush_ops_of(&self.submitter)
    }

    /// A new buffer that holds `data`. It does not wait for the GPU.
    pub fn upload(&self, data: &[u8]) -> Result<Buffer> {
        self.gpu
            .windows
            .lock()
            .own()
            .before_upload(data.len(), self.gpu)?;
        let buffer = self.buffer(data.len());
        let mut queue = self.gpu.lock_queue()?;
        let address = buffer.handle().address()?;
        // SAFETY: the buffer has just been given the size of `data`.
        unsafe { queue.staging.upload(&self.gpu.stream, address, data)? };
        buffer.handle().mark_filled();
        Ok(buffer)
    }

    /// Fills `data` from `offset` bytes into the buffer, once this thread's work is done.
    pub fn download(&self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        let fits = offset
            .checked_add(data.len())
            .is_some_and(|end| end <= buffer.bytes());
        if !fits || !buffer.handle().is_on(self.gpu) {
            return Err(Error::invalid(
                "readback",
                "the range is not in a buffer of this GPU",
            ));
        }
        self.gpu
            .windows
            .lock()
            .flush_for_reading(buffer.handle(), self.gpu)?;
        self.report_failure_of(buffer)?;
        if data.is_empty() {
            return self.synchronize();
        }
        self.gpu.make_current()?;
        let from = Address(buffer.handle().address()?.0 + offset as u64);
        let pinned = (data.len() <= Readback::BYTES).then(|| self.gpu.readback.try_lock());
        // SAFETY: the range was checked above.
        unsafe {
            match pinned.flatten() {
                Some(mut pinned) => pinned.download(&self.gpu.stream, data, from)?,
                None => self.gpu.stream.download(data, from)?,
            }
        }
        self.after_waiting()
    }

    pub(crate) fn report_failure_of(&self, buffer: &Buffer) -> Result<()> {
        let Some(failure) = buffer.handle().failure() else {
            return Ok(());
        };
        let mut deferred = self.submitter.deferred.lock();
        deferred.take_if(|first| Arc::ptr_eq(first, failure));
        Err(Error::clone(failure))
    }

    pub fn synchronize(&self) -> Result<()> {
        self.flush()?;
        self.gpu.make_current()?;
        self.gpu.stream.synchronize()?;
        self.after_waiting()
    }

    fn after_waiting(&self) -> Result<()> {
        self.gpu.allocator.lock().trim(self.gpu)?;
        self.gpu.trace(|trace| trace.write())?;
        if let Some(failure) = self.submitter.deferred.lock().take() {
            return Err(Error::clone(&failure));
        }
        if !self.submitter.fault.is_set() {
            return Ok(());
        }
        // Another thread's kernel could be writing the slot now: stop the queue and drain it.
        let _queue = self.gpu.lock_queue()?;
        self.gpu.stream.synchronize()?;
        self.submitter.fault.take()
    }

    /// Without fusion, each of this device's ops is started by the call that submits it.
    pub fn set_fusion(&self, fuses: bool) {
        self.fuses.store(fuses, Ordering::Relaxed);
    }

    /// From now on each buffer on this GPU is one `hipMalloc` of its exact size, or is cached.
    pub fn set_exact_allocation(&self, exact: bool) {
        self.settle();
        self.gpu.allocator.lock().exact = exact;
    }

    pub fn release_cached_memory(&self) -> Result<()> {
        self.gpu.windows.lock().flush_all(self.gpu)?;
        self.gpu.make_current()?;
        self.gpu.allocator.lock().trim_to(0, self.gpu)
    }

    pub fn memory_use(&self) -> MemoryUse {
        self.settle();
        self.gpu.allocator.lock().usage
    }

    /// Starts [`MemoryUse::peak`] again, from what is reserved now.
    pub fn reset_peak_memory(&self) {
        self.settle();
        let usage = &mut self.gpu.allocator.lock().usage;
        usage.peak = usage.reserved;
    }

    pub fn counters(&self) -> Counters {
        self.settle();
        *self.submitter.counters.lock()
    }

    /// A flush that fails loses nothing, and the next one tries again.
    fn settle(&self) {
        let _ = self.flush();
    }
}
