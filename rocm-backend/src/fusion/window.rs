//! Pending ops, and what rules may ask of them.

use super::regions::may_overlap;
use crate::submitter::Submitter;
use crate::{Kind, Op, View};
use std::collections::VecDeque;
use std::sync::Arc;

pub struct Pending {
    pub op: Op,
    pub submitter: Arc<Submitter>,
    /// Whether it updates a copy that was made for it, which is no result without it.
    pub finishes_copy: bool,
}

impl Pending {
    #[inline]
    pub fn new(op: Op, submitter: Arc<Submitter>) -> Box<Self> {
        let finishes_copy = matches!(op.kind, Kind::Index { .. }) && !op.output.buffer.is_filled();
        Box::new(Self {
            op,
            submitter,
            finishes_copy,
        })
    }
}

/// One thread's ops, in the order of submission. An op that has been absorbed or started leaves a gap.
#[derive(Default)]
pub struct Window {
    pub(super) slots: VecDeque<Option<Box<Pending>>>,
    /// Bytes uploaded since the window was last empty.
    pub(super) uploaded: usize,
}

fn reads(op: &Op, view: &View) -> bool {
    op.inputs.iter().any(|input| may_overlap(input, view))
}

/// Whether the two must keep their order.
fn conflict(a: &Op, b: &Op) -> bool {
    may_overlap(&a.output, &b.output) || reads(a, &b.output) || reads(b, &a.output)
}

impl Window {
    pub(super) fn pending(&self, at: usize) -> Option<&Pending> {
        self.slots.get(at)?.as_deref()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Pending> {
        self.slots.iter().filter_map(Option::as_deref)
    }

    pub(super) fn conflicts_with(&self, op: &Op) -> bool {
        self.all().any(|pending| conflict(&pending.op, op))
    }

    pub(super) fn op(&self, at: usize) -> Option<&Op> {
        self.pending(at).map(|pending| &pending.op)
    }

    fn ops(
        &self,
        range: impl DoubleEndedIterator<Item = usize>,
    ) -> impl DoubleEndedIterator<Item = (usize, &Op)> {
        range.filter_map(|at| Some((at, self.op(at)?)))
    }

    pub(super) fn after(&self, at: usize) -> impl Iterator<Item = (usize, &Op)> {
        self.ops(at + 1..self.slots.len())
    }

    /// The ops before `reader` that write to the view's buffer, the latest first.
    pub(super) fn writers<'a>(
        &'a self,
        view: &'a View,
        reader: usize,
    ) -> impl Iterator<Item = (usize, &'a Op)> {
        let earlier = self.ops(0..reader).rev();
        earlier.filter(|(_, op)| op.output.buffer == view.buffer)
    }

    /// The op that makes all of the view's buffer, if nothing else refers to that but `readers`
    /// views, which the caller has found. So no tensor holds it, and it need not be written.
    pub(super) fn source_for<'a>(
        &'a self,
        readers: usize,
        view: &'a View,
        reader: usize,
    ) -> Option<(usize, &'a Op)> {
        if view.buffer.references() != readers + 1 {
            return None;
        }
        let (at, op) = self.writers(view, reader).next()?;
        let is_plain = op.output.is_whole() && op.output.dtype == view.dtype;
        (is_plain && op.output.count() > 0).then_some((at, op))
    }

    /// The same for a view that is the only reader.
    pub(super) fn source<'a>(&'a self, view: &'a View, reader: usize) -> Option<(usize, &'a Op)> {
        self.source_for(1, view, reader)
    }

    /// The same, if it reads each element where it was written.
    pub(super) fn exact_source<'a>(
        &'a self,
        view: &'a View,
        reader: usize,
    ) -> Option<(usize, &'a Op)> {
        let source = self.source(view, reader);
        source.filter(|(_, op)| view.is_whole() && view.dims == op.output.dims)
    }

    fn same_submitter(&self, a: usize, b: usize) -> bool {
        let pair = self.pending(a).zip(self.pending(b));
        pair.is_some_and(|(a, b)| Arc::ptr_eq(&a.submitter, &b.submitter))
    }

    /// Whether the op may run in one launch with the first, which computes what it needs of
    /// `sources` on the way.
    pub(super) fn is_ready(&self, at: usize, sources: &[usize]) -> bool {
        let is_free = |op: &Op| {
            self.ops(0..at)
                .all(|(earlier, other)| match sources.contains(&earlier) {
                    true => !reads(other, &op.output),
                    false => !conflict(other, op),
                })
        };
        self.same_submitter(0, at) && self.op(at).is_some_and(is_free)
    }

    /// Puts `fused` at `at`, to stand for the op there and the earlier ones that it has absorbed.
    /// `None` if their inputs would have changed by then.
    pub(super) fn replace(&mut self, at: usize, fused: Op, absorbed: &[usize]) -> Option<()> {
        self.put(at, fused, absorbed)?;
        absorbed.iter().for_each(|&early| self.slots[early] = None);
        Some(())
    }

    /// The same for an earlier op that may have other readers. It goes once it has none.
    pub(super) fn bypass(&mut self, at: usize, fused: Op, early: usize) -> Option<()> {
        self.put(at, fused, &[early])?;
        self.slots[early].take_if(|pending| pending.op.output.buffer.references() == 1);
        Some(())
    }

    fn put(&mut self, at: usize, fused: Op, absorbed: &[usize]) -> Option<()> {
        let can_wait = |&early: &usize| {
            let mut between = self
                .ops(early + 1..at)
                .filter(|(at, _)| !absorbed.contains(at));
            let is_undisturbed = |op| between.all(|(_, other)| !reads(op, &other.output));
            self.same_submitter(early, at) && self.op(early).is_some_and(is_undisturbed)
        };
        if !absorbed.iter().all(can_wait) || reads(&fused, &fused.output) {
            return None;
        }
        self.slots[at].as_mut()?.op = fused;
        Some(())
    }
}
