//! A window for each thread, so that what is fused does not depend on how threads interleave.
//!
//! No two windows hold ops that must keep an order, so any may start at any time.

use super::window::Window;
use crate::gpu::Gpu;
use crate::memory::Handle;
use crate::submitter::Submitter;
use crate::{Op, Result};
use std::sync::Arc;

#[derive(Default)]
pub struct Windows(Vec<(usize, Window)>);

/// Distinct among live threads. Unlike `ThreadId`, it is there while a thread's locals drop.
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark) as usize)
}

impl Windows {
    /// The calling thread's.
    pub fn own(&mut self) -> &mut Window {
        let thread = this_thread();
        let find = |wanted: &dyn Fn(&(usize, Window)) -> bool| self.0.iter().position(wanted);
        let index = find(&|(owner, _)| *owner == thread)
            .or_else(|| find(&|(_, window)| window.slots.is_empty()))
            .unwrap_or_else(|| {
                self.0.push(Default::default());
                self.0.len() - 1
            });
        self.0[index].0 = thread;
        &mut self.0[index].1
    }

    /// `is_due` is told whether the window is the calling thread's.
    fn flush_any(
        &mut self,
        gpu: &Gpu,
        mut is_due: impl FnMut(bool, &Window) -> bool,
    ) -> Result<()> {
        let thread = this_thread();
        let windows = self
            .0
            .iter_mut()
            .filter(|(owner, window)| is_due(*owner == thread, window));
        windows
            .map(|(_, window)| window)
            .try_for_each(|window| window.flush(gpu))
    }

    /// Starts what other threads have submitted that `op` must follow.
    pub fn make_way(&mut self, op: &Op, gpu: &Gpu) -> Result<()> {
        self.flush_any(gpu, |is_own, window| !is_own && window.conflicts_with(op))
    }

    pub fn flush_for_reading(&mut self, buffer: &Handle, gpu: &Gpu) -> Result<()> {
        self.flush_any(gpu, |is_own, window| {
            is_own
                || window
                    .all()
                    .any(|pending| pending.op.output.buffer == *buffer)
        })
    }

    pub fn flush_users_of(&mut self, buffer: &Handle, gpu: &Gpu) -> Result<()> {
        self.flush_any(gpu, |_, window| {
            let mut operands = window
                .all()
                .flat_map(|pending| pending.op.inputs.iter().chain([&pending.op.output]));
            operands.any(|view| view.buffer == *buffer)
        })
    }

    pub fn flush_ops_of(&mut self, submitter: &Arc<Submitter>) -> Result<()> {
        self.flush_any(submitter.gpu, |is_own, window| {
            is_own
                || window
                    .all()
                    .any(|pending| Arc::ptr_eq(&pending.submitter, submitter))
        })
    }

    pub fn flush_all(&mut self, gpu: &Gpu) -> Result<()> {
        self.flush_any(gpu, |_, _| true)
    }
}
