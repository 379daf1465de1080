//! What a rank's callers and its threads share.

use super::flights::{Flights, Ticket};
use crate::error::{Error, Result};
use crate::exec::{Gpu, Verdict};
use crate::hip::{Comm, Event};
use crate::ranks::{Call, Hub, Lane, Link, Report, Seat, Turn};
use crate::settings::MAX_TIMEOUT;
use parking_lot::{Condvar, Mutex};
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// Of a cause that goes to the other ranks, in characters.
const MAX_CAUSE: usize = 2000;
/// With a few hundred, HIP runs out of room for kernels' arguments and holds the caller inside RCCL.
/// An abort would then free what that call is using.
const MAX_BACKLOG: u64 = 64;

pub struct Member {
    pub rank: usize,
    pub world_size: usize,
    pub gpu: &'static Gpu,
    pub(super) link: Link,
    pub(super) hub: Option<Arc<Hub>>,
    pub(super) comm: OnceLock<Comm>,
    pub(super) state: Mutex<State>,
    /// For the keeper.
    pub(super) has_news: Condvar,
    /// For the follower.
    pub(super) has_launched: Condvar,
    /// For callers: RCCL has started, a pair has met, the GPU has passed a launch, or it is over.
    pub(super) has_changed: Condvar,
}

pub(super) struct State {
    pub flights: Flights,
    /// One after each launch, with its serial number.
    pub events: VecDeque<(u64, Event)>,
    pub timeout: Duration,
    pub broken: Option<Error>,
    pub is_leaving: bool,
    pub has_ended: bool,
}

impl State {
    fn check(&self) -> Result<()> {
        // Only the process's exit makes a member leave while it still has callers.
        let exiting = self.is_leaving.then_some(Error::Exiting);
        self.broken.clone().or(exiting).map_or(Ok(()), Err)
    }

    pub fn is_flying(&self) -> bool {
        self.flights.oldest().is_some()
    }
}

impl Member {
    pub(super) fn new(gpu: &'static Gpu, seat: Seat, timeout: Duration) -> Self {
        Self {
            rank: seat.rank,
            world_size: seat.world_size,
            gpu,
            link: seat.link,
            hub: seat.hub,
            comm: OnceLock::new(),
            state: Mutex::new(State {
                flights: Flights::new(seat.rank),
                events: VecDeque::new(),
                timeout: timeout.min(MAX_TIMEOUT),
                broken: None,
                is_leaving: false,
                has_ended: false,
            }),
            has_news: Condvar::new(),
            has_launched: Condvar::new(),
            has_changed: Condvar::new(),
        }
    }

    pub fn comm(&self) -> Result<&Comm> {
        (self.comm.get()).ok_or_else(|| Error::collective("RCCL has not started"))
    }

    pub fn set_timeout(&self, timeout: Duration) {
        self.state.lock().timeout = timeout.min(MAX_TIMEOUT);
        self.has_news.notify_one();
    }

    /// Takes the next turn in the lane, for a call that launches nothing on this rank.
    pub fn refuse(&self, lane: Lane, what: &str) {
        let call = Call {
            what: what.chars().take(MAX_CAUSE).collect(),
            is_refused: true,
            awaits_peers: false,
        };
        let state = &mut *self.state.lock();
        if state.broken.is_none() {
            state.flights.refuse(lane, call);
            self.has_news.notify_one();
        }
    }

    /// Takes the next turn in each lane. The caller must then launch, or give up.
    ///
    /// RCCL connects a pair at its first transfer, in a call that waits for the peer with no limit.
    /// So then this waits for the peer first. It also waits for the earlier launches, which RCCL
    /// would cut short without a word if it failed to connect.
    pub fn call(&self, lanes: &[Lane], what: &str, has_data: bool) -> Result<Vec<Ticket>> {
        let mut state = self.state.lock();
        state.check()?;
        let awaits = |state: &State, lane: &Lane| has_data && !state.flights.met.contains(lane);
        let connects = lanes.iter().any(|lane| awaits(&state, lane));
        let max_backlog = if connects { 1 } else { MAX_BACKLOG };
        let tickets = Vec::from_iter(lanes.iter().map(|lane| {
            let call = Call {
                what: what.into(),
                is_refused: false,
                awaits_peers: awaits(&state, lane),
            };
            state.flights.call(*lane, call)
        }));
        self.has_news.notify_one();
        self.has_changed.wait_while(&mut state, |state| {
            let has_met = !lanes.iter().any(|lane| awaits(state, lane));
            let is_ready = has_met && state.flights.backlog() < max_backlog;
            !is_ready && state.broken.is_none()
        });
        state.broken.clone().map_or(Ok(tickets), Err)
    }

    /// For the holder of the executor, once the turn's work is on the stream.
    pub fn launched(&self, turn: Turn, input: Option<Verdict>) -> Result<()> {
        let context = self.gpu.context;
        let spare = self.gpu.spare_events.lock().pop();
        let event = spare.map_or_else(|| Event::sleeping(context.hip), Ok)?;
        event.record(&context.stream)?;
        let (verdicts, state) = (context.faults.next_number(), &mut *self.state.lock());
        let serial = state.flights.launch(turn, verdicts, input);
        state.events.push_back((serial, event));
        self.has_launched.notify_one();
        Ok(())
    }

    /// Breaks the communicator for all ranks. It gives the first cause of that.
    pub fn give_up(&self, cause: &str) -> Error {
        let state = &mut *self.state.lock();
        let cause = String::from_iter(cause.chars().take(MAX_CAUSE));
        let own = format!("rank {} gave up: {cause}", self.rank);
        if state.broken.is_none() {
            state.flights.outbox.push(Report::Aborted(cause));
        }
        self.break_up(state, own)
    }

    pub(super) fn break_up(&self, state: &mut State, cause: String) -> Error {
        let error = state.broken.get_or_insert(Error::collective(cause)).clone();
        state.flights.fail_all(&error);
        self.has_news.notify_one();
        self.has_changed.notify_all();
        error
    }
}
