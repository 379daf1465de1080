//! The work in the queue: a stretch of ops, or a small upload.

use super::client::Origin;
use super::plan_cache::PlanCache;
use super::run::{Means, Run, Starved};
use super::slot::Handle;
use super::stream::GpuStream;
use super::verdict::Verdict;
use crate::error::Error;
use crate::fusion::{Kept, Stretch};
use crate::lower::Stream;
use std::sync::{Arc, OnceLock};

/// For a caller who waits for a job: why it could not be launched.
pub type Reply = Arc<OnceLock<Error>>;

pub struct Job {
    origin: Arc<Origin>,
    work: Work,
    reply: Option<Reply>,
}

#[expect(clippy::large_enum_variant, reason = "nearly all jobs are stretches")]
enum Work {
    Upload(Handle, Vec<u8>),
    Ops {
        stretch: Stretch,
        /// Until the run takes them.
        kept: Vec<Kept<Handle>>,
        run: Option<Box<Run>>,
    },
}

impl Job {
    pub fn upload(origin: Arc<Origin>, to: Handle, data: Vec<u8>) -> Self {
        Self {
            origin,
            work: Work::Upload(to, data),
            reply: None,
        }
    }

    pub fn ops(
        origin: Arc<Origin>,
        stretch: Stretch,
        kept: Vec<Kept<Handle>>,
        reply: Option<Reply>,
    ) -> Self {
        let run = None;
        Self {
            origin,
            work: Work::Ops { stretch, kept, run },
            reply,
        }
    }

    /// The buffers that it may still use, each with whether it writes there.
    pub fn accesses(&self) -> Vec<(&Handle, bool)> {
        match &self.work {
            Work::Upload(to, _) => vec![(to, true)],
            Work::Ops { stretch, kept, run } => {
                let handle = |buffer: usize| match run {
                    Some(run) => run.handle(buffer),
                    None => (kept.iter().find(|kept| usize::from(kept.number) == buffer))
                        .map(|kept| &kept.handle),
                };
                let accesses = stretch.accesses();
                Vec::from_iter(
                    accesses.filter_map(|(buffer, writes)| Some((handle(buffer)?, writes))),
                )
            }
        }
    }

    /// Changes whenever a part of the job is done.
    pub fn position(&self) -> (usize, Option<usize>) {
        match &self.work {
            Work::Ops { run: Some(run), .. } => run.position,
            _ => (0, None),
        }
    }

    /// Launches what is left of it. With `is_last_try`, the next step fails if memory is short.
    pub fn advance(
        &mut self,
        stream: &mut GpuStream,
        plans: &mut PlanCache,
        spare_run: &mut Option<Box<Run>>,
        is_last_try: bool,
    ) -> Result<(), Starved> {
        let (origin, context) = (&*self.origin, stream.context);
        let (stretch, kept, run) = match &mut self.work {
            Work::Ops { stretch, kept, run } => (stretch, kept, run),
            Work::Upload(to, data) => {
                // SAFETY: the buffer has the size of `data`.
                let upload = |to| unsafe { stream.staging.upload(&context.stream, to, data) };
                match to.allocate().and_then(upload) {
                    Err(error) if !is_last_try && context.memory.may_have_room_later(&error) => {
                        return Err(Starved)
                    }
                    Err(error) => self.fail(stream, Error::deferred("upload", error)),
                    Ok(()) => {}
                }
                return Ok(());
            }
        };
        let is_new = run.is_none();
        let target = origin.client.target.lock().clone();
        let (cached, was_compiled) = plans.get(stretch, &target);
        if let Some(trace) = context.trace.as_ref().filter(|_| is_new) {
            (cached.plan.misses.iter())
                .for_each(|miss| trace.lock().missed(miss.pattern, &miss.reason));
        }
        let started = run.get_or_insert_with(|| {
            let mut run = spare_run.take().unwrap_or_else(|| Run::new(context).into());
            run.begin(std::mem::take(kept), &cached.bound.bytes, origin);
            run
        });
        let mut means = Means {
            stream,
            origin,
            target: &target,
            compilation: *origin.client.compilation.lock(),
            is_last_try,
        };
        let outcome = started.advance(cached, &mut means);

        let mut counters = origin.client.counters.lock();
        counters.launches += std::mem::take(&mut stream.launches);
        counters.blas_calls += std::mem::take(&mut stream.blas_calls);
        counters.miopen_calls += std::mem::take(&mut stream.miopen_calls);
        counters.plans_compiled += u64::from(was_compiled);
        if is_new {
            counters.ops += stretch.op_count() as u64;
            counters.plan_hits += u64::from(!was_compiled);
        }
        drop(counters);
        (started.new_verdicts()).for_each(|verdict| report(verdict, origin, self.reply.as_ref()));
        if outcome.is_ok() {
            started.clear();
            *spare_run = run.take();
        }
        outcome
    }

    /// Gives up on what is left of it.
    #[cold]
    pub fn fail(&self, stream: &mut GpuStream, error: Error) {
        stream.truncate_scratch(0);
        let verdict = Verdict::unwritten(&[], Some(error));
        for (slot, _) in self.accesses().into_iter().filter(|&(_, writes)| writes) {
            slot.set_verdict(Some(verdict.clone()));
        }
        report(&verdict, &self.origin, self.reply.as_ref());
    }
}

/// A caller who waits hears at once if nothing was launched. All else goes in the thread's log.
fn report(verdict: &Verdict, origin: &Origin, reply: Option<&Reply>) {
    match (reply, verdict.failure().filter(|_| verdict.is_unwritten())) {
        (Some(reply), Some(failure)) => {
            origin.heard(Some(failure));
            reply.get_or_init(|| failure.error.clone());
        }
        _ => origin.failures.note(verdict),
    }
}
