//! Uploads and readbacks.

use super::buffer::Buffer;
use super::ops::Device;
use crate::error::{Error, Result};
use crate::exec::{threads, Access, Verdict};
use crate::hip::fork;
use crate::memory::Readback;
use candle_kernels::hip::args::Address;
use std::sync::atomic::Ordering::Relaxed;

/// Up to this size, a copy in the queue costs less than waiting for the executor.
const MAX_QUEUED_UPLOAD: usize = 64 << 10;

impl Device {
    /// A new buffer that holds `data`. It does not wait for the GPU.
    ///
    /// No pending op can concern a new buffer, so an upload passes the tape by, and splits no
    /// pattern that is on it.
    pub fn upload(&self, data: &[u8]) -> Result<Buffer> {
        fork::check()?;
        let (gpu, buffer) = (self.gpu, self.buffer(data.len()));
        let slot = buffer.slot();
        slot.is_used.store(true, Relaxed);
        slot.is_upload.store(true, Relaxed);
        if data.len() <= MAX_QUEUED_UPLOAD && self.fuses() {
            threads::with_recorder(gpu, &self.client, |own| {
                own.upload(slot, data.into(), &gpu.queue)
            });
            gpu.start();
        } else {
            threads::for_each_recorder(gpu, |own| own.release_uploads(&gpu.queue));
            gpu.drain().upload(slot, data)?;
        }
        Ok(buffer)
    }

    /// Fills `data` from `offset` bytes into the buffer, once this thread's work is done. It fails
    /// if the buffer, or anything that it was computed from, has failed.
    pub fn download(&self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        fork::check()?;
        let (gpu, slot) = (self.gpu, buffer.slot());
        let fits = (offset.checked_add(data.len())).is_some_and(|end| end <= buffer.bytes());
        if !fits || !self.holds(buffer) {
            let reason = "the range is not in a buffer of this GPU";
            return Err(Error::invalid("readback", reason));
        }
        self.settle(buffer)?;
        threads::flush(gpu);
        gpu.flush_before(slot, Access::Read);
        let mut drained = gpu.drain();
        let verdict = slot.verdict();
        if verdict.as_ref().is_some_and(Verdict::is_unwritten) {
            return self.report(verdict);
        }
        let from = Address(drained.allocate(slot)?.0 + offset as u64);
        drop(drained);

        let stream = &gpu.context.stream;
        let pinned = (data.len() <= Readback::BYTES).then(|| gpu.readback.try_lock());
        // SAFETY: the range was checked above.
        gpu.context.wait(|| unsafe {
            match pinned.flatten() {
                _ if data.is_empty() => stream.synchronize(),
                Some(mut pinned) => pinned.download(stream, data, from),
                None => stream.download(data, from),
            }
        })?;
        self.report(verdict)
    }

    /// Tells the calling thread of a verdict that has been reached.
    pub(super) fn report(&self, verdict: Option<Verdict>) -> Result<()> {
        let failure = verdict.as_ref().and_then(Verdict::failure);
        threads::heard(self.gpu, failure.map(|failure| &**failure));
        failure.map_or(Ok(()), |failure| Err(failure.error.clone()))
    }
}
