//! A caller's handle to a GPU, and the one point where ops are submitted.

use super::buffer::{Buffer, Operand};
use crate::arch::Target;
use crate::error::{Error, Result};
use crate::exec::{
    threads, Access, Client, Destination, Gpu, Handle, Recorder, Reply, Slot, Verdict,
};
use crate::fusion::Call;
use crate::hip::{fork, GpuInfo};
use crate::ir::{self, Bytes, DType, Kind};
use crate::memory::{Packing, WeightSizes};
use crate::settings::{self, Compilation};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

/// Devices with the same ordinal share a stream, memory and plans.
pub struct Device {
    pub(super) gpu: &'static Gpu,
    pub(super) client: Arc<Client>,
    fuses: AtomicBool,
}

/// Where an op writes, which decides what is left there if it cannot be launched.
#[derive(Clone, Copy)]
pub enum Output<'a> {
    /// A result that is being made, by this op alone or with others. It fails with the op.
    New(Operand<'a>),
    /// A tensor that the caller already had. It keeps what it held.
    Update(Operand<'a>),
}

impl Device {
    pub fn open(ordinal: usize) -> Result<Self> {
        let gpu = Gpu::get(ordinal)?;
        Self::with_target(gpu, gpu.target.clone())
    }

    /// With other thresholds or limits, or with forced algorithms: for tests.
    pub fn open_tuned(ordinal: usize, tune: impl FnOnce(&mut Target)) -> Result<Self> {
        let gpu = Gpu::get(ordinal)?;
        let mut target = Target::clone(&gpu.target);
        tune(&mut target);
        Self::with_target(gpu, Arc::new(target))
    }

    /// Runs later ops with other thresholds, so that the tuner can time them on the same tensors.
    pub fn retune(&self, target: &Arc<Target>) -> Result<()> {
        self.flush()?;
        // No job is left half done, to go on with another plan than it began with.
        let _drained = self.gpu.drain();
        *self.client.target.lock() = target.clone();
        Ok(())
    }

    /// The same with a change to the thresholds in use. It returns what `retune` needs to undo that.
    pub fn adjust_tuning(&self, change: impl FnOnce(&mut crate::Tuning)) -> Result<Arc<Target>> {
        let before = self.client.target.lock().clone();
        let mut target = Target::clone(&before);
        change(&mut target.tuning);
        self.retune(&Arc::new(target))?;
        Ok(before)
    }

    fn with_target(gpu: &'static Gpu, target: Arc<Target>) -> Result<Self> {
        let device = Self {
            gpu,
            client: Arc::new(Client::new(target, settings::compilation()?)),
            fuses: settings::fusion()?.into(),
        };
        // The opening thread is the likeliest to end the process, so it should wait at its end too.
        threads::with_recorder(gpu, &device.client, |_| ());
        Ok(device)
    }

    /// Fails in the child of a `fork`, where a lock may be held for ever.
    pub fn check_process(&self) -> Result<()> {
        fork::check()
    }

    pub fn ordinal(&self) -> usize {
        self.gpu.context.ordinal
    }

    pub fn info(&self) -> &GpuInfo {
        &self.gpu.context.info
    }

    #[inline]
    pub fn buffer(&self, bytes: usize) -> Buffer {
        Buffer::new(Slot::new(self.gpu.context, bytes, Packing::Loose))
    }

    /// A buffer for one of a model's weights. Told all their sizes, it packs them tightly.
    pub fn weight_buffer(&self, bytes: usize, all: &WeightSizes) -> Buffer {
        Buffer::new(Slot::new(self.gpu.context, bytes, all.packing(bytes)))
    }

    /// Stands for a buffer whose values a backward pass does not need.
    pub fn not_kept(&self, bytes: usize) -> Buffer {
        static VERDICT: LazyLock<Verdict> = LazyLock::new(|| {
            let reason = "no gradient needs this node's values, so the graph has not kept them";
            Verdict::unwritten(&[], Some(Error::invalid("sorted_nodes", reason)))
        });
        Buffer::new(Slot::failed(self.gpu.context, bytes, VERDICT.clone()))
    }

    #[inline]
    pub(super) fn holds(&self, buffer: &Buffer) -> bool {
        std::ptr::eq(buffer.slot().context, self.gpu.context)
    }

    /// An op whose output is a new buffer, which it fills in row-major order. The op is verified
    /// at once, and started now or by a later call. `name` is what errors call it.
    pub fn produce(
        &self,
        name: &'static str,
        kind: &Kind,
        inputs: &[Operand],
        dtype: DType,
        dims: &[usize],
    ) -> Result<Buffer> {
        let bytes = (dims.iter()).fold(dtype.size(), |bytes, &size| bytes.saturating_mul(size));
        let call = Call {
            name,
            kind,
            inputs,
            output: ir::Operand::contiguous(Bytes(bytes), dtype, dims),
            is_update: false,
        };
        match self.admit(&call, None) {
            Ok(Some(made)) => Ok(Buffer::new(made)),
            Ok(None) => Err(Error::invalid(name, "it made no result")),
            Err(error) => Err(*error),
        }
    }

    /// The same for an op that writes to a buffer of the caller's.
    pub fn submit(
        &self,
        name: &'static str,
        kind: &Kind,
        inputs: &[Operand],
        output: Output,
    ) -> Result<()> {
        let (output, is_update) = match output {
            Output::New(output) => (output, false),
            Output::Update(output) => (output, true),
        };
        let call = Call {
            name,
            kind,
            inputs,
            output: output.sized(),
            is_update,
        };
        self.admit(&call, Some(output))
            .map(drop)
            .map_err(|error| *error)
    }

    /// Every op passes through here. The error is boxed so that the result fits in registers.
    #[inline(always)]
    fn admit(
        &self,
        call: &Call<&Buffer>,
        output: Option<Operand>,
    ) -> Result<Option<Handle>, Box<Error>> {
        fork::check()?;
        if (call.inputs.iter().chain(&output)).any(|view| view.buffer.may_be_pitched()) {
            return self.admit_pitched(call, output);
        }
        let existing = output.map(|output| Destination::Existing(output.buffer.slot()));
        self.admit_plain(call, existing.unwrap_or(Destination::New(self.gpu.context)))
    }

    /// For views of the buffers' own slots.
    #[inline(always)]
    pub(super) fn admit_plain(
        &self,
        call: &Call<&Buffer>,
        to: Destination,
    ) -> Result<Option<Handle>, Box<Error>> {
        let Some(own) = threads::recorder(&self.client) else {
            return self.admit_first(call, to);
        };
        let is_readable = |slot: &Slot| own.writes(slot) || self.is_plain(&own, slot, Access::Read);
        let is_plain = self.fuses()
            && self.gpu.context.trace.is_none()
            && (call.inputs.iter()).all(|input| is_readable(input.buffer.slot()))
            && match to {
                Destination::Existing(slot) => self.is_plain(&own, slot, Access::Write),
                Destination::New(_) => true,
            };
        if !is_plain {
            return self.admit_with_care(&own, call, to);
        }
        let recorded = own.record(call, to, None, &self.gpu.queue)?;
        if recorded.has_queued {
            self.gpu.start();
        }
        Ok(recorded.made)
    }

    #[cold]
    fn admit_first(
        &self,
        call: &Call<&Buffer>,
        to: Destination,
    ) -> Result<Option<Handle>, Box<Error>> {
        threads::with_recorder(self.gpu, &self.client, |own| {
            self.admit_with_care(own, call, to)
        })
    }

    #[inline(never)]
    fn admit_with_care(
        &self,
        own: &Recorder,
        call: &Call<&Buffer>,
        to: Destination,
    ) -> Result<Option<Handle>, Box<Error>> {
        let reply = self.make_way(own, call, to)?;
        let recorded = own.record(call, to, reply.as_ref(), &self.gpu.queue)?;
        if let Some(trace) = &self.gpu.context.trace {
            (trace.lock()).submitted(call.name, call.describe_operands());
        }
        match reply {
            Some(reply) => self.await_launch(call, &reply)?,
            None if recorded.has_queued => self.gpu.start(),
            None => {}
        }
        Ok(recorded.made)
    }

    /// Whether an op on the buffer can simply be recorded.
    #[inline(always)]
    fn is_plain(&self, own: &Recorder, slot: &Slot, access: Access) -> bool {
        std::ptr::eq(slot.context, self.gpu.context)
            && !slot.is_exposed.load(Relaxed)
            && !own.must_follow_others(slot, access)
    }

    /// Queues the ops of other tapes that this one must follow. It gives a place for the reply, if
    /// the op may not wait.
    fn make_way(
        &self,
        own: &Recorder,
        call: &Call<&Buffer>,
        to: Destination,
    ) -> Result<Option<Reply>> {
        let reads = (call.inputs.iter()).map(|input| (input.buffer.slot(), Access::Read));
        let write = match to {
            Destination::Existing(slot) => Some((slot, Access::Write)),
            Destination::New(_) => None,
        };
        let mut may_wait = self.fuses();
        for (slot, access) in reads.chain(write) {
            if !std::ptr::eq(slot.context, self.gpu.context) {
                return Err(Error::invalid(call.name, "an operand is on another GPU"));
            }
            may_wait &= !slot.is_exposed.load(Relaxed);
            if own.must_follow_others(slot, access) {
                (self.gpu)
                    .flush_where(|other| !std::ptr::eq(other, own) && other.precedes(slot, access));
                self.gpu.queue.wake();
            }
        }
        Ok((!may_wait).then(Reply::default))
    }

    #[cold]
    fn await_launch(&self, call: &Call<&Buffer>, reply: &Reply) -> Result<()> {
        self.gpu.drain();
        match reply.get() {
            None => Ok(()),
            // The op's own failure is not an earlier one's.
            Some(Error::Deferred { cause, .. }) if call.inputs.iter().all(is_written) => {
                Err(Error::clone(cause))
            }
            Some(error) => Err(error.clone()),
        }
    }

    /// Launches the calling thread's pending ops, and does not wait for them to finish.
    pub fn flush(&self) -> Result<()> {
        fork::check()?;
        threads::flush(self.gpu);
        self.gpu.drain();
        Ok(())
    }

    /// Waits for the calling thread's ops, and reports the first of their failures that it has not
    /// heard of.
    pub fn synchronize(&self) -> Result<()> {
        self.flush()?;
        let context = self.gpu.context;
        context.wait(|| context.stream.synchronize())?;
        threads::take_failure(self.gpu, &self.client).map_or(Ok(()), Err)
    }

    /// Without fusion, each of this device's ops is launched by the call that submits it.
    pub fn set_fusion(&self, fuses: bool) {
        self.fuses.store(fuses, Relaxed);
    }

    pub fn set_compilation(&self, when: Compilation) {
        if self.flush().is_ok() {
            *self.client.compilation.lock() = when;
        }
    }

    /// Compiles, on this thread, the generated kernels that ops on this GPU have asked for.
    pub fn wait_for_kernels(&self) {
        if self.flush().is_ok() {
            self.gpu.compile_pending_kernels();
        }
    }

    #[inline]
    pub(super) fn fuses(&self) -> bool {
        self.fuses.load(Relaxed)
    }
}

fn is_written(view: &Operand) -> bool {
    !view
        .buffer
        .slot()
        .verdict()
        .is_some_and(|verdict| verdict.is_unwritten())
}

/// Its pending ops still run, so that they keep no memory.
impl Drop for Device {
    fn drop(&mut self) {
        if !fork::is_child() {
            self.client.is_closed.store(true, Relaxed);
            self.gpu.retire(|recorder| recorder.is_of(&self.client));
        }
    }
}
