//! Joining and leaving.

use super::member::{Member, State};
use super::threads::{follow, keep, listen, HUB_PATIENCE};
use crate::error::{Error, Result};
use crate::exec::Gpu;
use crate::hip::{exit, Rccl};
use crate::ranks::Seat;
use crate::settings::past_timeout;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

static MEMBERS: Mutex<Vec<Weak<Member>>> = Mutex::new(Vec::new());

fn spawn(
    member: &Arc<Member>,
    name: &str,
    work: impl FnOnce(&Member) + Send + 'static,
) -> std::io::Result<()> {
    let thread = std::thread::Builder::new().name(format!("rocm-{name}-{}", member.rank));
    let member = member.clone();
    thread.spawn(move || work(&member)).map(drop)
}

/// Starts RCCL for all the seats at once, since each waits for the others.
pub fn start(
    rccl: &'static Rccl,
    seats: Vec<(&'static Gpu, Seat)>,
    timeout: Duration,
) -> Result<Vec<Arc<Member>>> {
    let (began, mut members) = (Instant::now(), Vec::new());
    exit::start_with(leave_at_exit);
    for (gpu, mut seat) in seats {
        let id = std::mem::take(&mut seat.id);
        let member = Arc::new(Member::new(gpu, seat, timeout));
        let spawned = spawn(&member, "keeper", keep)
            .and_then(|()| spawn(&member, "listener", listen))
            .and_then(|()| spawn(&member, "follower", follow))
            .and_then(|()| spawn(&member, "joiner", move |member| join(member, rccl, &id)));
        if let Err(error) = spawned {
            member.give_up(&format!("cannot start a thread: {error}"));
        }
        let mut all = MEMBERS.lock();
        all.retain(|member| member.strong_count() > 0);
        all.push(Arc::downgrade(&member));
        members.push(member);
    }
    let Err(error) = (members.iter()).try_for_each(|member| wait_until_joined(member, began))
    else {
        return Ok(members);
    };
    members.iter().for_each(|member| leave(member));
    Err(match error {
        Error::Collective { reason } => Error::rendezvous(reason),
        other => other,
    })
}

/// RCCL cannot be stopped while it starts. If a peer dies then, this thread stays behind.
fn join(member: &Member, rccl: &'static Rccl, id: &[u8]) {
    let current = member.gpu.context.make_current();
    let comm = match current.and_then(|()| rccl.join(id, member.rank, member.world_size)) {
        Ok(comm) => comm,
        Err(error) => return drop(member.give_up(&error.to_string())),
    };
    let state = member.state.lock();
    if state.broken.is_some() || state.is_leaving {
        drop(state);
        return comm.end(true);
    }
    member.comm.get_or_init(|| comm);
    member.has_changed.notify_all();
}

fn wait_until_joined(member: &Member, began: Instant) -> Result<()> {
    let mut state = member.state.lock();
    let timeout = state.timeout;
    let is_starting = |state: &mut State| state.broken.is_none() && member.comm.get().is_none();
    (member.has_changed).wait_while_until(&mut state, is_starting, began + timeout);
    match (member.comm.get(), state.broken.clone()) {
        (Some(_), _) => Ok(()),
        (None, Some(error)) => Err(error),
        (None, None) => {
            drop(state);
            Err(member.give_up(&format!("RCCL did not start {}", past_timeout(timeout))))
        }
    }
}

/// Waits for the rulings on this rank's collectives, since the others' results rest on its reports.
pub fn leave(member: &Member) {
    let mut state = member.state.lock();
    state.is_leaving = true;
    member.has_news.notify_one();
    (member.has_changed).wait_while(&mut state, |state| state.is_flying());
    let is_ending = |state: &mut State| !state.has_ended;
    (member.has_changed).wait_while_for(&mut state, is_ending, exit::PATIENCE);
    let patience = match state.broken {
        Some(_) => HUB_PATIENCE,
        None => state.timeout,
    };
    drop(state);
    member.hub.as_ref().inspect(|hub| hub.linger(patience));
}

/// HIP's own exit handler would wait for ever for a kernel that waits for a peer.
fn leave_at_exit() {
    let members = Vec::from_iter(MEMBERS.lock().iter().filter_map(Weak::upgrade));
    let deadline = Instant::now() + exit::PATIENCE / 2;
    for member in &members {
        member.state.lock().is_leaving = true;
        member.has_news.notify_one();
    }
    for member in &members {
        let mut state = member.state.lock();
        (member.has_changed).wait_while_until(&mut state, |it| it.is_flying(), deadline);
        if state.is_flying() {
            drop(state);
            member.give_up("its process is ending");
        }
    }
    for member in &members {
        let is_ending = |state: &mut State| !state.has_ended;
        (member.has_changed).wait_while(&mut member.state.lock(), is_ending);
    }
}
