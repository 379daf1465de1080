//! The collectives that a rank has called and the hub has not yet ruled on.

use crate::error::Error;
use crate::exec::{Faults, Promise, Verdict};
use crate::ranks::{Call, Input, Lane, Report, Turn};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::time::Instant;

/// What the caller keeps of a flight.
pub struct Ticket {
    pub turn: Turn,
    pub promise: Promise,
}

struct Flight {
    turn: Turn,
    promise: Promise,
    /// From the launch until the rank has said its last on it.
    launch: Option<Launch>,
}

struct Launch {
    serial: u64,
    /// The verdicts below this number were opened before it.
    verdicts: usize,
    input: Option<Verdict>,
    has_hoped: bool,
}

pub struct Flights {
    rank: usize,
    /// Tells this communicator's `Lane::All` from any other's.
    series: u64,
    called: FxHashMap<Lane, u64>,
    /// The pairs that RCCL has connected, or is about to.
    pub met: FxHashSet<Lane>,
    open: VecDeque<Flight>,
    /// When the oldest became that.
    oldest_since: Instant,
    launched: u64,
    /// The GPU has passed the launches up to this serial number.
    pub passed: u64,
    pub outbox: Vec<Report>,
}

impl Flights {
    pub fn new(rank: usize) -> Self {
        Self {
            rank,
            series: Promise::new_series(),
            called: FxHashMap::default(),
            met: FxHashSet::from_iter([Lane::All]),
            open: VecDeque::new(),
            oldest_since: Instant::now(),
            launched: 0,
            passed: 0,
            outbox: Vec::new(),
        }
    }

    fn take_turn(&mut self, lane: Lane, call: Call) -> Turn {
        let count = self.called.entry(lane).or_default();
        let number = std::mem::replace(count, *count + 1);
        let turn = Turn { lane, number };
        self.outbox.push(Report::Called(turn, call));
        turn
    }

    /// It has no result, so nothing waits for its ruling.
    pub fn refuse(&mut self, lane: Lane, call: Call) {
        let turn = self.take_turn(lane, call);
        self.outbox.push(Report::Finished(turn, Input::Sound));
    }

    pub fn call(&mut self, lane: Lane, call: Call) -> Ticket {
        let turn = self.take_turn(lane, call);
        let promise = Promise::new((lane == Lane::All).then_some((self.series, turn.number)));
        if self.open.is_empty() {
            self.oldest_since = Instant::now();
        }
        self.open.push_back(Flight {
            turn,
            promise: promise.clone(),
            launch: None,
        });
        Ticket { turn, promise }
    }

    /// Gives the launch's serial number.
    pub fn launch(&mut self, turn: Turn, verdicts: usize, input: Option<Verdict>) -> u64 {
        self.launched += 1;
        if let Some(flight) = self.open.iter_mut().rfind(|flight| flight.turn == turn) {
            flight.launch = Some(Launch {
                serial: self.launched,
                verdicts,
                input,
                has_hoped: false,
            });
        }
        self.launched
    }

    /// The launches that the GPU has not passed.
    pub fn backlog(&self) -> u64 {
        self.launched - self.passed
    }

    pub fn oldest(&self) -> Option<(Turn, Instant)> {
        Some((self.open.front()?.turn, self.oldest_since))
    }

    pub fn decide(&mut self, turn: Turn, failure: Option<Error>) {
        let at = self.open.iter().position(|flight| flight.turn == turn);
        if let Some(flight) = at.and_then(|at| self.open.remove(at)) {
            flight.promise.keep(failure);
        }
        if at == Some(0) {
            self.oldest_since = Instant::now();
        }
    }

    pub fn fail_all(&mut self, error: &Error) {
        (self.open.drain(..)).for_each(|flight| flight.promise.keep(Some(error.clone())));
    }

    /// Reports on the inputs of the launches that the GPU has passed. True if one is still unknown.
    pub fn vouch(&mut self, faults: &Faults) -> bool {
        let passed = self.passed;
        let is_due = |launch: &Launch| launch.serial <= passed;
        let launches = self.open.iter().filter_map(|flight| flight.launch.as_ref());
        let Some(end) = launches.filter(|it| is_due(it)).map(|it| it.verdicts).max() else {
            return false;
        };
        // An input that is still open after this was open during it, so the outlook covers it.
        let outlook = faults.outlook(end, self.series);
        let mut is_unknown = false;
        for flight in &mut self.open {
            let Some(launch) = flight.launch.as_mut().filter(|launch| is_due(launch)) else {
                continue;
            };
            let input = match launch.input.as_ref().map_or(Some(None), Verdict::outcome) {
                Some(None) => Input::Sound,
                Some(Some(failure)) => Input::Failed(match &failure.error {
                    // Otherwise the message would grow with every layer.
                    Error::Collective { reason } => reason.clone(),
                    error => format!("rank {}'s input had failed: {error}", self.rank),
                }),
                None => {
                    is_unknown = true;
                    match outlook.filter(|it| launch.verdicts <= it.clear_until) {
                        Some(it) if flight.turn.lane == Lane::All && !launch.has_hoped => {
                            Input::SoundUnlessFailedSince(it.first_awaited)
                        }
                        _ => continue,
                    }
                }
            };
            match input {
                Input::SoundUnlessFailedSince(_) => launch.has_hoped = true,
                _ => flight.launch = None,
            }
            self.outbox.push(Report::Finished(flight.turn, input));
        }
        is_unknown
    }
}
