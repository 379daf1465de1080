//! Whether a result is sound. Most are, and carry nothing. One that a bad id or a failed op may
//! have spoiled carries a verdict, and hands it on to all that is computed from it.

use crate::error::Error;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// Bounds the causes that a failure lists, and the failures that a thread has yet to hear of.
const MAX_FAILURES: usize = 64;
/// A log that nobody reads is pruned at this length.
const MAX_LOG: usize = 1 << 14;

pub struct Failure {
    pub error: Error,
    /// The serial numbers of the verdicts in which it began, in order.
    causes: Vec<u64>,
}

impl Failure {
    /// Whether whoever has heard of this one has heard of the other.
    pub fn covers(&self, other: &Self) -> bool {
        other.causes.iter().all(|cause| self.causes.contains(cause))
    }
}

#[derive(Clone)]
pub struct Verdict(Arc<State>);

struct State {
    serial: u64,
    /// Whether the op could not be launched, so that its result was never written.
    is_unwritten: bool,
    /// Unset until a wait has shown what the GPU found.
    outcome: OnceLock<Option<Arc<Failure>>>,
}

/// The first of the failures among `verdicts`, with the causes of all.
fn joined_failure(verdicts: &[Verdict]) -> Option<Arc<Failure>> {
    let failures = || verdicts.iter().filter_map(Verdict::failure);
    let first = failures().next()?;
    let mut causes = Vec::from_iter(failures().flat_map(|failure| &failure.causes).copied());
    causes.sort_unstable();
    causes.dedup();
    causes.truncate(MAX_FAILURES);
    let error = first.error.clone();
    Some(Arc::new(Failure { error, causes }))
}

impl Verdict {
    fn new(is_unwritten: bool) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(State {
            serial: SERIAL.fetch_add(1, Relaxed),
            is_unwritten,
            outcome: OnceLock::new(),
        }))
    }

    pub fn pending() -> Self {
        Self::new(false)
    }

    /// For a result that could not be computed: for `error`, or else for its inputs' failures.
    pub fn unwritten(inputs: &[Self], error: Option<Error>) -> Self {
        let verdict = Self::new(true);
        let unwritten = Vec::from_iter(inputs.iter().filter(|input| input.is_unwritten()).cloned());
        verdict.resolve(&unwritten, error);
        verdict
    }

    /// An op with a spoiled input may find faults of its own, but those only follow from it.
    pub fn resolve(&self, inputs: &[Self], error: Option<Error>) {
        let causes = || vec![self.0.serial];
        let own = || {
            error.map(|error| {
                Arc::new(Failure {
                    error,
                    causes: causes(),
                })
            })
        };
        self.0
            .outcome
            .get_or_init(|| joined_failure(inputs).or_else(own));
    }

    pub fn failure(&self) -> Option<&Arc<Failure>> {
        self.0.outcome.get()?.as_ref()
    }

    /// `None` while it is open.
    pub fn outcome(&self) -> Option<Option<&Arc<Failure>>> {
        self.0.outcome.get().map(Option::as_ref)
    }

    pub fn has_passed(&self) -> bool {
        matches!(self.0.outcome.get(), Some(None))
    }

    pub fn is_unwritten(&self) -> bool {
        self.0.is_unwritten
    }
}

impl PartialEq for Verdict {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// The verdicts on one thread's ops that it has not heard of, for `synchronize` to report.
#[derive(Default)]
pub struct FailureLog(Mutex<BTreeMap<u64, Verdict>>);

impl FailureLog {
    pub fn note(&self, verdict: &Verdict) {
        let mut log = self.0.lock();
        log.entry(verdict.0.serial)
            .or_insert_with(|| verdict.clone());
        if log.len() >= MAX_LOG {
            drop(log);
            self.forget(None);
        }
    }

    /// Drops what has passed, and the failures that the thread has just heard of in `heard`.
    pub fn forget(&self, heard: Option<&Failure>) {
        let mut failures = 0;
        let mut log = self.0.lock();
        log.retain(|_, verdict| match verdict.failure() {
            Some(failure) if heard.is_some_and(|heard| heard.covers(failure)) => false,
            Some(_) => {
                failures += 1;
                failures <= MAX_FAILURES
            }
            None => !verdict.has_passed(),
        });
    }

    /// The earliest failure, which stands for them all. Call it after a wait.
    pub fn take_first(&self) -> Option<Error> {
        let log = std::mem::take(&mut *self.0.lock());
        let mut failures = log.values().filter_map(Verdict::failure);
        failures.next().map(|failure| failure.error.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failed(reason: &str) -> Verdict {
        Verdict::unwritten(&[], Some(Error::invalid("test", reason)))
    }

    #[test]
    fn reading_a_result_reports_all_its_causes_and_no_others() {
        let (log, [first, second, other]) =
            (FailureLog::default(), ["1st", "2nd", "other"].map(failed));
        let both = Verdict::unwritten(&[first.clone(), second.clone()], None);
        [first, second, other, both.clone()]
            .iter()
            .for_each(|verdict| log.note(verdict));
        assert!(both.failure().unwrap().error.to_string().contains("1st"));
        log.forget(both.failure().map(|failure| &**failure));
        assert!(log.take_first().unwrap().to_string().contains("other"));
        assert!(log.take_first().is_none());
    }

    #[test]
    fn a_log_that_is_never_read_stays_bounded_and_keeps_the_first() {
        let log = FailureLog::default();
        log.note(&failed("the first"));
        (0..3 * MAX_LOG).for_each(|_| log.note(&failed("a later one")));
        assert!(log.0.lock().len() < MAX_LOG);
        assert!(log.take_first().unwrap().to_string().contains("the first"));
    }
}
