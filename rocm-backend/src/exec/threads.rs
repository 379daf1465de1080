//! The calling thread's recorders: one for each device that it has used.

use super::client::Client;
use super::compiler;
use super::gpu::Gpu;
use super::recorder::Recorder;
use super::slot::Slot;
use super::verdict::{Failure, Verdict};
use crate::error::Error;
use crate::hip::{exit, fork};
use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::Arc;

struct Own(RefCell<Vec<(&'static Gpu, Arc<Recorder>)>>);

thread_local!(static OWN: Own = const { Own(RefCell::new(Vec::new())) });

/// A thread that ends leaves no pending op. It may be ending the process, and the launch thread
/// must not still be loading a library when that library's exit handler runs, so it waits. The
/// main thread, and the last that uses a GPU, wait for the compiler too.
impl Drop for Own {
    fn drop(&mut self) {
        if fork::is_child() {
            return;
        }
        for (gpu, own) in self.0.get_mut() {
            gpu.retire(|recorder| std::ptr::eq(recorder, &**own));
        }
        for gpu in Gpu::all() {
            gpu.queue.wait_until_launched(exit::PATIENCE);
        }
        // SAFETY: it takes nothing and cannot fail.
        let is_main = unsafe { libc::syscall(libc::SYS_gettid) } == i64::from(std::process::id());
        if is_main || !Gpu::all().iter().any(|gpu| gpu.has_recorders()) {
            compiler::stop();
        }
    }
}

impl Recorder {
    pub fn is_of(&self, client: &Arc<Client>) -> bool {
        Arc::ptr_eq(&self.origin.client, client)
    }
}

/// The calling thread's recorder for the device, if it has one.
#[inline(always)]
pub fn recorder(client: &Arc<Client>) -> Option<Arc<Recorder>> {
    let found = OWN.try_with(|own| {
        let own = own.0.borrow();
        let found = own.iter().find(|(_, recorder)| recorder.is_of(client));
        found.map(|(_, recorder)| recorder.clone())
    });
    found.ok().flatten()
}

/// Runs `record` on that recorder, which is made if need be.
pub fn with_recorder<T>(
    gpu: &'static Gpu,
    client: &Arc<Client>,
    record: impl FnOnce(&Recorder) -> T,
) -> T {
    if let Some(own) = recorder(client) {
        return record(&own);
    }
    let new = gpu.new_recorder(client);
    let is_kept = OWN.try_with(|own| {
        let mut own = own.0.borrow_mut();
        own.retain(|(_, recorder)| !recorder.origin.client.is_closed.load(Relaxed));
        own.push((gpu, new.clone()));
    });
    let result = record(&new);
    // The thread's locals are being dropped, so nothing would flush this later.
    if is_kept.is_err() {
        gpu.retire(|recorder| std::ptr::eq(recorder, &*new));
        gpu.drain();
    }
    result
}

/// Visits the calling thread's recorders for all devices on the GPU.
pub fn for_each_recorder(gpu: &Gpu, mut visit: impl FnMut(&Recorder)) {
    let _ = OWN.try_with(|own| {
        let own = own.0.borrow();
        let on_gpu = own.iter().filter(|(other, _)| std::ptr::eq(*other, gpu));
        on_gpu.for_each(|(_, recorder)| visit(recorder));
    });
}

/// Puts the calling thread's pending ops in the queue.
pub fn flush(gpu: &Gpu) {
    for_each_recorder(gpu, |recorder| recorder.flush(&gpu.queue));
}

/// The calling thread has read a result, and `failure` is what it was told.
pub fn heard(gpu: &Gpu, failure: Option<&Failure>) {
    for_each_recorder(gpu, |recorder| recorder.origin.heard(failure));
}

/// Why an update of the buffer by the calling thread did not start, if it has not heard of that.
pub fn missed_update(gpu: &Gpu, slot: &Slot) -> Option<Verdict> {
    let mut found = None;
    for_each_recorder(gpu, |recorder| {
        found = found
            .take()
            .or_else(|| recorder.origin.missed_updates.of(slot))
    });
    found
}

/// The calling thread has made a result on the device that has this verdict.
pub fn note(gpu: &'static Gpu, client: &Arc<Client>, verdict: &Verdict) {
    with_recorder(gpu, client, |recorder| {
        recorder.origin.failures.note(verdict)
    });
}

/// The first failure of the calling thread's ops on the device that it has not heard of.
pub fn take_failure(gpu: &'static Gpu, client: &Arc<Client>) -> Option<Error> {
    with_recorder(gpu, client, |recorder| recorder.origin.take_failure())
}
