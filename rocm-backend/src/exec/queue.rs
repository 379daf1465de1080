//! The jobs that wait for the executor, in the order in which they must run.

use super::job::Job;
use parking_lot::{Condvar, Mutex};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Waking a thread takes tens of microseconds, which is as long as a layer runs. So a thread that
/// expects its turn soon looks for it this long before it sleeps.
const SPIN: Duration = Duration::from_micros(200);

/// Calls `attempt` until it gives something, for `SPIN` at most.
pub fn spin_for<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let mut start = None;
    loop {
        if let Some(found) = attempt() {
            return Some(found);
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN {
            return None;
        }
        std::thread::yield_now();
    }
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    /// A copy of the number of jobs, to look at without the lock.
    length: AtomicUsize,
    is_served: AtomicBool,
    /// Whether jobs have been left for the launch thread. It must not race a caller who is about to
    /// launch its own, since handing those over takes longer.
    is_called: AtomicBool,
    has_work: Condvar,
    has_finished: Condvar,
}

#[derive(Default)]
struct State {
    jobs: Vec<Job>,
    /// Counts of jobs since the GPU was opened.
    taken: usize,
    finished: usize,
    is_abandoned: bool,
}

impl Queue {
    /// No other job can be pushed between `make` and its own.
    pub fn push(&self, make: impl FnOnce() -> Job) {
        let mut state = self.state.lock();
        state.jobs.push(make());
        self.length.store(state.jobs.len(), Relaxed);
    }

    pub fn len(&self) -> usize {
        self.length.load(Relaxed)
    }

    pub fn take_into(&self, backlog: &mut VecDeque<Job>) {
        let mut state = self.state.lock();
        state.taken += state.jobs.len();
        backlog.extend(state.jobs.drain(..));
        self.length.store(0, Relaxed);
    }

    /// All the jobs that were taken have been launched.
    pub fn mark_finished(&self) {
        let mut state = self.state.lock();
        state.finished = state.taken;
        self.has_finished.notify_all();
    }

    /// Leaves the jobs to the launch thread. False if it is asleep, and so will not see them.
    pub fn call(&self) -> bool {
        self.is_called.store(true, Relaxed);
        self.is_served.load(Relaxed)
    }

    pub fn wake(&self) {
        self.is_called.store(true, Relaxed);
        self.has_work.notify_one();
    }

    /// For the launch thread. It returns when there may be a job.
    pub fn wait_for_work(&self) {
        self.is_served.store(true, Relaxed);
        if spin_for(|| self.is_called.load(Relaxed).then_some(())).is_none() {
            let mut state = self.state.lock();
            if state.jobs.is_empty() {
                self.is_served.store(false, Relaxed);
                self.has_work.wait(&mut state);
                self.is_served.store(true, Relaxed);
            }
        }
        self.is_called.store(false, Relaxed);
    }

    /// The launch thread could not start. Call it before the queue's first use.
    pub fn abandon(&self) {
        self.state.lock().is_abandoned = true;
    }

    /// Waits until others have launched the jobs that there are now, or for `patience`.
    pub fn wait_until_launched(&self, patience: Duration) {
        let mut state = self.state.lock();
        let pushed = state.taken + state.jobs.len();
        if state.finished < pushed {
            self.wake();
            (self.has_finished).wait_while_for(
                &mut state,
                |state| state.finished < pushed && !state.is_abandoned,
                patience,
            );
        }
    }
}
