//! One thread's tape for one device, and the order between tapes.
//!
//! No two tapes hold ops that must keep an order, so any may go to the queue at any time. Before
//! an op is recorded, the tapes that it must follow are flushed. A buffer itself says whether there
//! are any, so that recording costs the same however many threads there are.

use super::client::{Client, Origin};
use super::context::Context;
use super::job::{Job, Reply};
use super::queue::Queue;
use super::read_only::ReadOnly;
use super::slot::{this_thread, Handle, Slot};
use crate::error::{Error, Result};
use crate::fusion::{Call, EntryId, Signatures, Tape};
use crate::ir::Storage;
use crate::memory::Packing;
use candle_kernels::hip::args::Address;
use parking_lot::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::Arc;

/// Uploads that only pending ops keep alive may take this much before those ops are started.
const MAX_IDLE_UPLOADS: usize = 4 << 20;

const MAX_SPARE_SLOTS: usize = 256;

/// The buffer that an op writes.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    Existing(&'a Handle),
    New(&'static Context),
}

pub struct Recorded {
    /// The buffer, if it was to be a new one.
    pub made: Option<Handle>,
    /// Whether a stretch was put in the queue.
    pub has_queued: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

pub struct Recorder {
    /// Never zero.
    id: u64,
    pub(super) origin: Arc<Origin>,
    /// Other threads take it only to flush the tape.
    pending: Mutex<Pending>,
}

struct Pending {
    tape: Tape<Handle>,
    signatures: Signatures,
    /// Slots of temporaries, to use again: a model makes and drops a tensor for nearly every op.
    spare: Vec<Handle>,
    read_only: ReadOnly,
}

impl Slot {
    /// Whether any tape holds an op that an access must follow.
    #[inline]
    pub fn has_pending(&self, access: Access) -> bool {
        match access {
            Access::Read => self.writer.get().0 != 0,
            Access::Write => self.tapes.load(Acquire) > 0,
        }
    }
}

impl Recorder {
    pub(super) fn new(client: Arc<Client>) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(1);
        let id = COUNT.fetch_add(1, Relaxed);
        Self {
            id,
            origin: Arc::new(Origin::new(client)),
            pending: Mutex::new(Pending {
                tape: Tape::new(this_thread()),
                signatures: Signatures::default(),
                spare: Vec::new(),
                read_only: ReadOnly::new(id),
            }),
        }
    }

    /// Whether this tape holds an op that an access must follow.
    pub fn precedes(&self, slot: &Slot, access: Access) -> bool {
        let reads = || self.pending.lock().read_only.get(slot).is_some();
        self.writes(slot) || (access == Access::Write && reads())
    }

    /// Whether this tape has a pending write to the buffer.
    #[inline]
    pub fn writes(&self, slot: &Slot) -> bool {
        slot.writer.get().0 == self.id
    }

    /// Whether another tape holds an op that an access must follow.
    #[inline]
    pub fn must_follow_others(&self, slot: &Slot, access: Access) -> bool {
        match slot.writer.get().0 {
            0 if access == Access::Read => false,
            0 => match slot.tapes.load(Acquire) {
                1 => !self.precedes(slot, access),
                tapes => tapes > 1,
            },
            writer => writer != self.id,
        }
    }

    /// It fails if the verifier refuses the op. With a `reply`, the op is queued at once and alone.
    #[inline(always)]
    pub fn record<'a, B>(
        &self,
        call: &Call<B>,
        to: Destination,
        reply: Option<&Reply>,
        queue: &Queue,
    ) -> Result<Recorded, Box<Error>>
    where
        B: Storage<Size = usize> + Into<&'a Handle>,
    {
        let pending = &mut *self.pending.lock();
        let due = match reply {
            Some(_) => Some(pending.tape.len()),
            None => pending.tape.due(),
        };
        if let Some(count) = due {
            self.cut(pending, count, None, queue);
        }
        let op = pending.signatures.get(call, pending.tape.len())?;
        for input in call.inputs {
            let entry = self.entry_for_reading(pending, input.buffer.into());
            pending.tape.read(entry, &op);
        }
        let (output, made) = match to {
            Destination::Existing(slot) => (self.entry_for_writing(pending, slot), None),
            Destination::New(context) => {
                let (entry, slot) = self.new_entry(pending, context, call.output.buffer.0);
                (entry, Some(slot))
            }
        };
        pending.tape.push(op, output);
        if reply.is_some() {
            self.cut(pending, 1, reply.cloned(), queue);
        }
        let has_queued = due.is_some();
        Ok(Recorded { made, has_queued })
    }

    #[inline(always)]
    fn new_entry(
        &self,
        pending: &mut Pending,
        context: &'static Context,
        bytes: usize,
    ) -> (EntryId, Handle) {
        let spare = pending
            .spare
            .pop()
            .and_then(|mut spare| Slot::reuse(&mut spare, bytes).map(|()| spare));
        let slot = spare.unwrap_or_else(|| Slot::new(context, bytes, Packing::Loose));
        let entry = pending.tape.add_entry(slot.clone(), true);
        slot.is_used.store(true, Relaxed);
        slot.tapes.store(1, Relaxed);
        slot.writer.set(self.id, entry);
        (entry, slot)
    }

    #[inline(always)]
    fn entry_for_reading(&self, pending: &mut Pending, slot: &Handle) -> EntryId {
        let (writer, entry) = slot.writer.get();
        if writer == self.id {
            return entry;
        }
        if let Some(entry) = pending.read_only.get(slot) {
            return entry;
        }
        slot.tapes.fetch_add(1, Relaxed);
        slot.is_used.store(true, Relaxed);
        let entry = pending.tape.add_entry(slot.clone(), false);
        pending.read_only.insert(slot, entry);
        entry
    }

    #[inline]
    fn entry_for_writing(&self, pending: &mut Pending, slot: &Handle) -> EntryId {
        let (writer, entry) = slot.writer.get();
        if writer == self.id {
            return entry;
        }
        let is_new = !slot.is_used.load(Relaxed);
        let read = (!is_new).then(|| pending.read_only.remove(slot));
        let entry = read.flatten().unwrap_or_else(|| {
            slot.tapes.fetch_add(1, Relaxed);
            slot.is_used.store(true, Relaxed);
            pending.tape.add_entry(slot.clone(), is_new)
        });
        slot.writer.set(self.id, entry);
        entry
    }

    pub fn flush(&self, queue: &Queue) {
        let pending = &mut *self.pending.lock();
        self.cut(pending, pending.tape.len(), None, queue);
    }

    /// Starts the ops that keep dropped uploads alive, as when weights are loaded and cast.
    pub fn release_uploads(&self, queue: &Queue) {
        let pending = &mut *self.pending.lock();
        let is_idle = |slot: &Handle| slot.is_upload.load(Relaxed) && slot.is_dropped();
        let count = pending
            .tape
            .due_to_release(MAX_IDLE_UPLOADS, false, is_idle);
        self.cut(pending, count, None, queue);
    }

    /// Starts the ops that are all that keeps some memory, and no more.
    pub fn release_memory(&self, queue: &Queue) {
        let pending = &mut *self.pending.lock();
        let count = pending
            .tape
            .due_to_release(0, true, |slot| slot.is_dropped());
        self.cut(pending, count, None, queue);
    }

    pub fn upload(&self, to: &Handle, data: Vec<u8>, queue: &Queue) {
        queue.push(|| Job::upload(self.origin.clone(), to.clone(), data));
    }

    /// The bytes that live tensors will get when the pending ops run, and the bytes that those
    /// ops will let go of. Call it with the queue drained.
    pub fn memory_to_come(&self) -> (usize, usize) {
        let pending = self.pending.lock();
        let (mut owed, mut freed) = (0, 0);
        for slot in pending.tape.handles().filter(|slot| !slot.shares_memory()) {
            match (slot.address(), slot.is_dropped()) {
                (Address(0), false)
                    if self.writes(slot) && slot.context.memory.could_hold(slot.bytes) =>
                {
                    owed = slot
                        .context
                        .memory
                        .allocator()
                        .footprint(slot.bytes)
                        .saturating_add(owed)
                }
                (Address(1..), true) => {
                    freed += slot.context.memory.allocator().footprint(slot.bytes)
                }
                _ => {}
            }
        }
        (owed, freed)
    }

    fn cut(&self, pending: &mut Pending, count: usize, reply: Option<Reply>, queue: &Queue) {
        if count == 0 {
            return;
        }
        let (stretch, kept) = pending
            .tape
            .cut(count, |temporary| pending.spare.push(temporary));
        pending.spare.truncate(MAX_SPARE_SLOTS);
        // Whoever sees that a buffer is off this tape must find its ops ahead in the queue.
        queue.push(|| {
            for kept in kept.iter().filter(|kept| !kept.is_written_later) {
                let (slot, was_written) = (&*kept.handle, self.writes(&kept.handle));
                match (kept.stays_as, was_written) {
                    (Some(entry), true) => pending.read_only.insert(slot, entry),
                    (None, false) => _ = pending.read_only.remove(slot),
                    _ => {}
                }
                if was_written {
                    slot.writer.clear();
                }
                if kept.stays_as.is_none() {
                    slot.tapes.fetch_sub(1, Release);
                }
            }
            Job::ops(self.origin.clone(), stretch, kept, reply)
        });
    }
}
