//! Verdicts through callers' own kernels and libraries, which do not say what they read or write.
//!
//! Within a custom op, all that is lent to them counts as read, and what the op has made counts as
//! written, so nothing waits. Elsewhere nothing tells the two apart, so lending a buffer waits for
//! its verdict.

use super::buffer::Buffer;
use super::ops::Device;
use crate::custom::NAME;
use crate::error::{Error, Result};
use crate::exec::{threads, Access, Gpu, Handle, Slot, Verdict};
use crate::hip::fork;
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::Arc;

/// What one custom op has done so far.
#[derive(Default)]
struct Effects {
    made: Vec<Handle>,
    lent: Vec<Verdict>,
}

#[derive(Clone, Copy)]
struct Frame {
    gpu: Option<&'static Gpu>,
    /// What the op may only read. These are compared, and never followed.
    inputs: [*const Slot; 3],
}

const NO_FRAME: Frame = Frame {
    gpu: None,
    inputs: [std::ptr::null(); 3],
};

/// The innermost custom op that is running on a thread. Most have no effects to keep.
struct Current {
    frame: Cell<Frame>,
    effects: RefCell<Option<Box<Effects>>>,
}

thread_local! {
    /// It has no destructor, so it is still there when other thread-locals use tensors.
    static CURRENT: ManuallyDrop<Current> = const {
        ManuallyDrop::new(Current { frame: Cell::new(NO_FRAME), effects: RefCell::new(None) })
    };
}

/// Lasts while a custom op runs, and holds what was current before it.
pub struct CustomOpScope {
    outer: (Frame, Option<Box<Effects>>),
}

impl CustomOpScope {
    /// `inputs` are those that the op does not update.
    #[inline]
    pub fn enter<const N: usize>(device: &Device, inputs: [&Buffer; N]) -> Self {
        let input = |at: usize| {
            inputs
                .get(at)
                .map_or(std::ptr::null(), |input| Arc::as_ptr(input.slot()))
        };
        let frame = Frame {
            gpu: Some(device.gpu),
            inputs: std::array::from_fn(input),
        };
        let outer = CURRENT.with(|current| (current.frame.replace(frame), current.effects.take()));
        Self { outer }
    }

    /// `result` is what the op returned, or updated in place.
    #[inline]
    pub fn finish(self, device: &Device, result: &Buffer) {
        if CURRENT.with(|current| current.effects.borrow().is_some()) {
            device.spoil_result(result);
        }
    }
}

impl Drop for CustomOpScope {
    #[inline]
    fn drop(&mut self) {
        CURRENT.with(|current| {
            current.frame.set(self.outer.0);
            current.effects.replace(self.outer.1.take());
        });
    }
}

impl Device {
    /// `None` unless a custom op is running on this GPU.
    fn with_effects<T>(&self, update: impl FnOnce(&mut Effects) -> T) -> Option<T> {
        CURRENT.with(|current| {
            current
                .frame
                .get()
                .gpu
                .filter(|gpu| std::ptr::eq(*gpu, self.gpu))?;
            Some(update(current.effects.borrow_mut().get_or_insert_default()))
        })
    }

    /// The caller has made the buffer for results to be written to.
    pub fn note_made(&self, buffer: &Buffer) {
        self.with_effects(|effects| effects.made.push(buffer.slot().clone()));
    }

    #[cold]
    fn spoil_result(&self, result: &Buffer) {
        self.note_made(result);
        self.with_effects(|effects| self.spoil(effects));
    }

    fn spoil(&self, effects: &Effects) {
        if effects.lent.is_empty() || fork::is_child() {
            return;
        }
        (effects.made.iter()).for_each(|slot| self.gpu.flush_before(slot, Access::Write));
        let mut drained = self.gpu.drain();
        for slot in &effects.made {
            if let Some(verdict) = drained.spoil(slot, &effects.lent) {
                threads::note(self.gpu, &self.client, &verdict);
            }
        }
    }

    /// Readies buffers for work that no tape can see: puts on the stream all that concerns them
    /// and all of this thread's ops, and gives them memory.
    pub(super) fn lend(&self, buffers: &[&Buffer]) -> Result<()> {
        let (gpu, context) = (self.gpu, self.gpu.context);
        context.make_current()?;
        if !buffers.iter().all(|buffer| self.holds(buffer)) {
            return Err(Error::invalid(NAME, "a tensor is on another GPU"));
        }
        buffers.iter().try_for_each(|buffer| self.settle(buffer))?;
        threads::flush(gpu);
        let inputs = CURRENT.with(|current| current.frame.get().inputs);
        for slot in buffers.iter().map(|buffer| buffer.slot()) {
            let is_input = inputs.contains(&Arc::as_ptr(slot));
            gpu.flush_before(
                slot,
                if is_input {
                    Access::Read
                } else {
                    Access::Write
                },
            );
        }
        let (mut drained, mut verdicts) = (gpu.drain(), Vec::new());
        for slot in buffers.iter().map(|buffer| buffer.slot()) {
            match threads::missed_update(gpu, slot).or_else(|| slot.verdict()) {
                Some(verdict) if verdict.is_unwritten() => return self.report(Some(verdict)),
                verdict => verdicts.extend(verdict),
            }
            drained.allocate(slot)?;
            slot.is_used.store(true, Relaxed);
        }
        drop(drained);
        let inherit = |effects: &mut Effects| {
            effects.lent.extend_from_slice(&verdicts);
            effects.lent.dedup();
            self.spoil(effects);
        };
        if self.with_effects(inherit).is_none() && !verdicts.is_empty() {
            context.wait(|| context.stream.synchronize())?;
            return (verdicts.into_iter()).try_for_each(|verdict| self.report(Some(verdict)));
        }
        Ok(())
    }
}
