//! When ops leave the window, and what becomes of their failures.

use super::window::{Pending, Window};
use super::{groups, rules};
use crate::gpu::{Gpu, Queue};
use crate::launch::Launcher;
use crate::submitter::Submitter;
use crate::{Error, Op, Result};
use std::sync::Arc;

/// Models hold intermediates until the end of a layer, so that much must fit behind `BATCH`.
const CAPACITY: usize = 128;
/// How many ops a full window starts.
const BATCH: usize = 32;
/// An upload takes memory before the pending ops have freed theirs.
const MOST_UPLOADED: usize = 4 << 20;

impl Window {
    pub fn push(&mut self, pending: Box<Pending>) -> Result<()> {
        if self.slots.len() >= CAPACITY {
            self.start(BATCH, pending.submitter.gpu)?;
        }
        self.slots.push_back(Some(pending));
        Ok(())
    }

    pub fn start_at_once(&mut self, op: &Op, submitter: &Submitter) -> Result<()> {
        self.flush(submitter.gpu)?;
        let mut queue = submitter.gpu.lock_queue()?;
        let launched = match inherited_failure(op) {
            Some(failure) => Err(Error::clone(failure)),
            None => submitter.launch(&mut queue, op.name, |launcher| launcher.run(op)),
        };
        launched.inspect(|()| mark_written(op))
    }

    pub fn before_upload(&mut self, bytes: usize, gpu: &Gpu) -> Result<()> {
        if self.uploaded + bytes > MOST_UPLOADED {
            self.flush(gpu)?;
        }
        self.uploaded += bytes;
        Ok(())
    }

    pub fn flush(&mut self, gpu: &Gpu) -> Result<()> {
        self.uploaded = 0;
        match self.slots.len() {
            0 => Ok(()),
            all => self.start(all, gpu),
        }
    }

    fn start(&mut self, count: usize, gpu: &Gpu) -> Result<()> {
        let mut queue = gpu.lock_queue()?;
        rules::rewrite(self, count);
        for _ in 0..count {
            self.start_first(&mut queue);
            self.slots.pop_front();
        }
        Ok(())
    }

    fn start_first(&mut self, queue: &mut Queue) {
        let Some(Pending {
            op,
            submitter,
            finishes_copy,
        }) = self.pending(0)
        else {
            return;
        };
        let mut launch =
            |run: &dyn Fn(&mut Launcher) -> Result<()>| submitter.launch(queue, op.name, run);
        // If a group fails, its ops go one by one, and the failure finds the op that it is due to.
        let started = groups::find(self).and_then(|group| {
            let mut ops = group.members.iter().filter_map(|&at| self.op(at));
            let is_sound = ops.all(|op| inherited_failure(op).is_none());
            (is_sound && launch(&|launcher| group.launch(launcher)).is_ok())
                .then_some(group.members)
        });
        if let Some(members) = started {
            let started = members.iter().filter_map(|&at| self.slots[at].take());
            return started.for_each(|pending| mark_written(&pending.op));
        }
        let failure = inherited_failure(op).cloned().or_else(|| {
            let cause = Box::new(launch(&|launcher| launcher.run(op)).err()?);
            Some(Arc::new(Error::Deferred { op: op.name, cause }))
        });
        match failure {
            None => mark_written(op),
            Some(failure) => {
                // What was filled before keeps what it held, as if the op had failed at once.
                if *finishes_copy || !op.output.buffer.is_filled() {
                    op.output.buffer.mark_failed(&failure);
                }
                submitter.deferred.lock().get_or_insert(failure);
            }
        }
    }
}

fn inherited_failure(op: &Op) -> Option<&Arc<Error>> {
    op.inputs.iter().find_map(|input| input.buffer.failure())
}

fn mark_written(op: &Op) {
    if op.output.is_whole() {
        op.output.buffer.mark_filled();
    }
}
