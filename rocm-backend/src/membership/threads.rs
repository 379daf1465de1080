//! The three threads that serve a member.

use super::member::{Member, State};
use crate::error::{Error, Result};
use crate::ranks::{Report, Ruling};
use crate::settings::past_timeout;
use parking_lot::MutexGuard;
use std::time::{Duration, Instant};

/// How often RCCL is asked for errors while a collective is in flight.
const CHECK_EVERY: Duration = Duration::from_millis(100);
/// How often an input is looked at that waits for another communicator, which gives no signal.
const VOUCH_EVERY: Duration = Duration::from_millis(1);
/// The hub knows better who is to blame, and has this long to say so.
pub(super) const HUB_PATIENCE: Duration = Duration::from_secs(2);

pub(super) fn listen(member: &Member) {
    loop {
        let ruling = member.link.receive();
        let state = &mut *member.state.lock();
        match ruling {
            Ok(Ruling::Decided(turn, failure)) => {
                state.flights.decide(turn, failure.map(Error::collective));
                member.has_news.notify_one();
            }
            Ok(Ruling::Met(lane)) => {
                state.flights.met.insert(lane);
                member.has_changed.notify_all();
            }
            Ok(Ruling::Welcome(_)) => {}
            Ok(Ruling::Broken(cause)) => return drop(member.break_up(state, cause)),
            Err(_) if state.is_leaving && !state.is_flying() => return,
            Err(error) => {
                let cause = format!("rank 0 has ended or cannot be reached: {error}");
                return drop(member.break_up(state, cause));
            }
        }
    }
}

pub(super) fn follow(member: &Member) {
    loop {
        let mut state = member.state.lock();
        let is_idle = |state: &mut State| state.events.is_empty() && !state.has_ended;
        member.has_launched.wait_while(&mut state, is_idle);
        let Some((serial, event)) = state.events.pop_front() else {
            return;
        };
        drop(state);
        match (member.gpu.context.make_current()).and_then(|()| event.wait()) {
            Ok(()) => member.state.lock().flights.passed = serial,
            Err(error) => drop(member.give_up(&error.to_string())),
        }
        member.has_news.notify_one();
        member.has_changed.notify_all();
        member.gpu.spare_events.lock().push(event);
    }
}

pub(super) fn keep(member: &Member) {
    let mut state = member.state.lock();
    let mut clock = Clock::default();
    // Nothing is vouched for once it is broken, since an abort lets kernels finish with garbage.
    while state.broken.is_none() && (state.is_flying() || !state.is_leaving) {
        let is_unsure = state.flights.vouch(&member.gpu.context.faults);
        if let Some(cause) = clock.watch(member, &mut state) {
            MutexGuard::unlocked(&mut state, || member.give_up(&cause));
        } else if !state.flights.outbox.is_empty() {
            report(member, &mut state);
        } else if state.is_flying() {
            let pause = if is_unsure { VOUCH_EVERY } else { CHECK_EVERY };
            member.has_news.wait_for(&mut state, pause);
        } else {
            member.has_news.wait(&mut state);
        }
    }
    let aborts = state.broken.is_some();
    state.flights.outbox.push(Report::Left);
    report(member, &mut state);
    member.has_changed.notify_all();
    MutexGuard::unlocked(&mut state, || {
        member.link.close();
        member.comm.get().inspect(|comm| comm.end(aborts));
    });
    state.has_ended = true;
    member.has_launched.notify_one();
    member.has_changed.notify_all();
}

fn report(member: &Member, state: &mut MutexGuard<State>) {
    let reports = std::mem::take(&mut state.flights.outbox);
    if MutexGuard::unlocked(state, || member.link.send(&reports)).is_err() {
        // The listener then says why, after any ruling that is still on its way.
        member.link.close();
    }
}

/// What the keeper has seen of the oldest flight.
#[derive(Default)]
struct Clock {
    checked: Option<Instant>,
    /// Each is kept with when the flight became the oldest, and when this was seen.
    overdue: Option<(Instant, Instant)>,
    failed: Option<(Error, Instant)>,
}

impl Clock {
    /// Gives a cause to give up for, if the hub has had its time to name a better one.
    fn watch(&mut self, member: &Member, state: &mut State) -> Option<String> {
        let ((turn, since), now) = (state.flights.oldest()?, Instant::now());
        if self.checked.is_none_or(|last| now > last + CHECK_EVERY) && self.failed.is_none() {
            self.checked = Some(now);
            // SAFETY: only this thread ends the communicator, after its loop.
            let checked = member.comm.get().map(|comm| unsafe { comm.check() });
            self.failed = checked.and_then(Result::err).map(|error| (error, now));
        }
        if let Some((error, _)) = (self.failed.as_ref()).filter(|(_, at)| now > *at + HUB_PATIENCE)
        {
            return Some(error.to_string());
        }
        match self.overdue.filter(|&(of, _)| of == since) {
            Some((_, at)) => (now > at + HUB_PATIENCE)
                .then(|| format!("rank 0 did not answer {}", past_timeout(state.timeout))),
            None if now > since + state.timeout => {
                self.overdue = Some((since, now));
                let report = Report::Overdue(turn, state.timeout);
                state.flights.outbox.push(report);
                None
            }
            None => None,
        }
    }
}
