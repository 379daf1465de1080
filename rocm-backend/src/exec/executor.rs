//! The executor launches jobs in order. Whichever thread holds it does the work: mostly the launch
//! thread, and otherwise a caller who would only be waiting for that.

use super::context::Context;
use super::job::Job;
use super::plan_cache::PlanCache;
use super::queue::Queue;
use super::run::{Run, Starved};
use super::slot::Slot;
use super::stream::GpuStream;
use crate::error::{Error, Result};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::sync::Arc;

pub struct Executor {
    pub stream: GpuStream,
    pub plans: PlanCache,
    backlog: VecDeque<Job>,
    spare_run: Option<Box<Run>>,
}

/// Jobs that wait for memory, and those that must follow them.
#[derive(Default)]
struct Waiting {
    jobs: VecDeque<Job>,
    /// Their buffers, each with whether any of them writes to it.
    accesses: FxHashMap<*const Slot, bool>,
}

impl Waiting {
    fn push(&mut self, job: Job) {
        for (slot, writes) in job.accesses() {
            *self.accesses.entry(Arc::as_ptr(slot)).or_default() |= writes;
        }
        self.jobs.push_back(job);
    }

    fn blocks(&self, job: &Job) -> bool {
        !self.jobs.is_empty()
            && job.accesses().into_iter().any(|(slot, writes)| {
                (self.accesses.get(&Arc::as_ptr(slot))).is_some_and(|&written| written || writes)
            })
    }
}

impl Executor {
    pub fn new(context: &'static Context) -> Result<Self> {
        Ok(Self {
            stream: GpuStream::new(context)?,
            plans: PlanCache::default(),
            backlog: VecDeque::new(),
            spare_run: None,
        })
    }

    /// Launches the jobs that are in the queue now.
    ///
    /// An op that lacks memory fails only after all that does not depend on it has run, since that
    /// may free some. `release` puts in the queue the pending ops of any thread that would.
    pub fn drain(&mut self, queue: &Queue, release: impl Fn()) {
        queue.take_into(&mut self.backlog);
        if self.backlog.is_empty() {
            return;
        }
        if let Err(error) = self.stream.context.make_current() {
            (self.backlog.drain(..)).for_each(|job| job.fail(&mut self.stream, error.clone()));
        }
        let (mut has_flushed, mut is_last_try) = (false, false);
        while !self.backlog.is_empty() {
            let [first_moved, any_moved] = self.run_backlog(is_last_try);
            has_flushed &= !first_moved;
            is_last_try = has_flushed && !any_moved;
            if !self.backlog.is_empty() && !std::mem::replace(&mut has_flushed, true) {
                release();
                queue.take_into(&mut self.backlog);
            }
        }
        queue.mark_finished();
    }

    /// One pass, after which only jobs that must wait are left. It says whether the first job got
    /// any further, and whether any did. `is_last_try` is for the first.
    fn run_backlog(&mut self, mut is_last_try: bool) -> [bool; 2] {
        let (mut waiting, mut first_moved, mut any_moved) = (Waiting::default(), None, false);
        while let Some(mut job) = self.backlog.pop_front() {
            let before = job.position();
            let is_done = !waiting.blocks(&job) && self.advance(&mut job, is_last_try).is_ok();
            let has_moved = is_done || job.position() != before;
            (any_moved, is_last_try) = (any_moved || has_moved, false);
            first_moved.get_or_insert(has_moved);
            if !is_done {
                waiting.push(job);
            }
        }
        self.backlog.append(&mut waiting.jobs);
        [first_moved.unwrap_or(true), any_moved]
    }

    /// A bug must not end the launch thread, or leave results that read as numbers.
    fn advance(&mut self, job: &mut Job, is_last_try: bool) -> std::result::Result<(), Starved> {
        let advance = || {
            job.advance(
                &mut self.stream,
                &mut self.plans,
                &mut self.spare_run,
                is_last_try,
            )
        };
        catch_unwind(AssertUnwindSafe(advance)).unwrap_or_else(|_| {
            let error = Error::invalid("an earlier op", "the backend panicked, which is a bug");
            job.fail(&mut self.stream, error);
            Ok(())
        })
    }
}
