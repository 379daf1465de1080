//! How processes find each other: rank 0 listens until all the others have come.

use super::hub::Hub;
use super::launcher_store::LauncherStore;
use super::link::Link;
use super::message::{name_ranks, Ruling};
use super::rendezvous::Rendezvous;
use super::seat::Seat;
use crate::error::{Error, Result};
use crate::settings::{past_timeout, MAX_TIMEOUT};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Ranks of releases whose messages differ must not meet.
const PROTOCOL: u32 = 1;
const MAX_HELLO: usize = 256;
/// Connections that have said nothing yet, beyond one for each rank.
const MAX_STRANGERS: usize = 64;
const POLL: Duration = Duration::from_millis(10);
/// For each of a host's addresses, so that one that drops packets leaves time for the next.
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
/// Past a rank's deadline, for rank 0 to tell it who is missing.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Hello {
    candle_rocm: u32,
    rank: usize,
    world_size: usize,
    timeout: Duration,
    time_left: Duration,
}

struct Guest {
    stream: TcpStream,
    /// When it gives up, and the timeout that this comes from.
    limit: (Instant, Duration),
}

/// Only rank 0 is asked for the id, once all have come: RCCL listens from then until all have joined.
pub fn meet(at: &Rendezvous, new_id: impl FnOnce() -> Result<Vec<u8>>) -> Result<Seat> {
    static MEETINGS: AtomicUsize = AtomicUsize::new(0);
    at.check()?;
    let next_key = || format!("/candle-rocm/{}", MEETINGS.fetch_add(1, Relaxed));
    let meeting = Meeting {
        at,
        host: at.host.trim_matches(['[', ']']),
        deadline: Instant::now() + at.timeout.min(MAX_TIMEOUT),
        store_key: at.is_at_launchers_store().then(next_key),
    };
    let seat = match at.rank {
        0 => meeting.host(new_id),
        _ => meeting.attend(),
    };
    seat.map_err(|error| Error::rendezvous(error.to_string()))
}

struct Meeting<'a> {
    at: &'a Rendezvous,
    host: &'a str,
    deadline: Instant,
    store_key: Option<String>,
}

/// What a connection has sent, without waiting. `Err` if it has closed.
fn peek<'a>(stream: &TcpStream, into: &'a mut [u8]) -> io::Result<&'a [u8]> {
    match stream.peek(into) {
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(&[]),
        count => Ok(&into[..count?]),
    }
}

impl Meeting<'_> {
    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// A read that ran out of time says so.
    fn explain(&self, what: String, error: io::Error) -> io::Error {
        io::Error::other(match error.kind() {
            ErrorKind::WouldBlock => format!("{what} {}", past_timeout(self.at.timeout)),
            _ => format!("{what}: {error}"),
        })
    }

    fn seat(&self, link: Link, id: Vec<u8>, hub: Option<Arc<Hub>>) -> Seat {
        Seat {
            rank: self.at.rank,
            world_size: self.at.world_size,
            link,
            id,
            hub,
        }
    }

    fn host(&self, new_id: impl FnOnce() -> Result<Vec<u8>>) -> io::Result<Seat> {
        let mut guests = BTreeMap::new();
        let mut refused = None;
        let (own, hubs) = Link::pair()?;
        let gathered = self.gather(&self.listen()?, &mut guests, &mut refused);
        let id = gathered.and_then(|()| new_id().map_err(io::Error::other));
        let ruling = [match &id {
            Ok(id) => Ruling::Welcome(id.clone()),
            Err(error) => Ruling::Broken(error.to_string()),
        }];
        let mut links = vec![hubs];
        for stream in guests.into_values().map(|it| it.stream).chain(refused) {
            let link = Link::over(stream)?;
            // The hub finds a rank that has gone.
            let _ = link.send(&ruling);
            links.push(link);
        }
        Ok(self.seat(own, id?, Some(Hub::start(links)?)))
    }

    fn listen(&self) -> io::Result<TcpListener> {
        let port = self.store_key.as_ref().map_or(self.at.port, |_| 0);
        let bind = || {
            let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
            for address in (self.host, port).to_socket_addrs()? {
                outcome = TcpListener::bind(address);
                // The other ranks would reach whoever has the port there.
                let is_final = |error: &io::Error| error.kind() == ErrorKind::AddrInUse;
                if outcome.as_ref().err().is_none_or(is_final) {
                    break;
                }
            }
            outcome
        };
        let what = format!("rank 0 cannot listen on {}, port {port}", self.host);
        let listener = bind().map_err(|error| self.explain(what, error))?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        self.in_store(|store, key| store.set_port(key, port))?;
        Ok(listener)
    }

    fn in_store<T>(
        &self,
        ask: impl FnOnce(&mut LauncherStore, &str) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let Some(key) = &self.store_key else {
            return Ok(None);
        };
        let stream = self.connect("torchrun's store", || Ok(self.at.port))?;
        let answer = LauncherStore::new(stream, self.time_left())
            .and_then(|mut store| ask(&mut store, key).map(Some));
        let what = "rank 0's port did not come from torchrun's store".into();
        answer.map_err(|error| self.explain(what, error))
    }

    /// Whatever else connects, such as a port scanner, is ignored.
    fn gather(
        &self,
        listener: &TcpListener,
        guests: &mut BTreeMap<usize, Guest>,
        refused: &mut Option<TcpStream>,
    ) -> io::Result<()> {
        let (size, mut strangers) = (self.at.world_size, VecDeque::new());
        let mut text = [0; MAX_HELLO];
        loop {
            for stream in listener.incoming().take(size) {
                let stream = match stream {
                    Ok(stream) => stream,
                    Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                        let what = format!("rank 0 cannot take all {size} ranks (see ulimit -n)");
                        return Err(self.explain(what, error));
                    }
                    Err(_) => break,
                };
                stream.set_nonblocking(true)?;
                strangers.push_back(stream);
            }
            // A rank that has gone may be started again.
            guests.retain(|_, guest| peek(&guest.stream, &mut text).is_ok());
            for mut stream in std::mem::take(&mut strangers) {
                match peek(&stream, &mut text) {
                    Ok(line @ [.., b'\n']) => {
                        let (hello, length) = (serde_json::from_slice::<Hello>(line), line.len());
                        let (Ok(hello), Ok(())) = (
                            hello,
                            io::Read::read_exact(&mut stream, &mut text[..length]),
                        ) else {
                            continue;
                        };
                        if let Some(problem) = self.problem_with(&hello, guests) {
                            *refused = Some(stream);
                            return Err(io::Error::other(problem));
                        }
                        let deadline = Instant::now() + hello.time_left.min(MAX_TIMEOUT);
                        let limit = (deadline, hello.timeout);
                        guests.insert(hello.rank, Guest { stream, limit });
                    }
                    Ok(start) if start.len() < MAX_HELLO => strangers.push_back(stream),
                    _ => {}
                }
            }
            strangers.drain(..strangers.len().saturating_sub(size + MAX_STRANGERS));
            let absent = Vec::from_iter((1..size).filter(|rank| !guests.contains_key(rank)));
            if absent.is_empty() {
                return Ok(());
            }
            let limits = guests.values().map(|guest| guest.limit);
            let (deadline, timeout) = limits.fold((self.deadline, self.at.timeout), Ord::min);
            if Instant::now() >= deadline {
                let (absent, address) = (name_ranks(&absent), listener.local_addr()?);
                let past = past_timeout(timeout);
                let cause = format!("{absent} did not come to {address} {past}");
                return Err(io::Error::other(cause));
            }
            sleep(POLL);
        }
    }

    fn problem_with(&self, hello: &Hello, guests: &BTreeMap<usize, Guest>) -> Option<String> {
        let (rank, theirs, ours) = (hello.rank, hello.world_size, self.at.world_size);
        if hello.candle_rocm != PROTOCOL {
            Some(format!("ranks 0 and {rank} run different releases"))
        } else if theirs != ours || rank >= ours {
            Some(format!(
                "the world size is {ours} for rank 0, and {theirs} for rank {rank}"
            ))
        } else {
            (rank == 0 || guests.contains_key(&rank))
                .then(|| format!("two processes have rank {rank}"))
        }
    }

    fn attend(&self) -> io::Result<Seat> {
        // The store may still have the port of an earlier start, so it is asked for each try.
        let port = || Ok(self.in_store(LauncherStore::port)?.unwrap_or(self.at.port));
        let stream = self.connect("rank 0", port)?;
        let (address, link) = (stream.peer_addr()?, Link::over(stream)?);
        let hello = Hello {
            candle_rocm: PROTOCOL,
            rank: self.at.rank,
            world_size: self.at.world_size,
            timeout: self.at.timeout,
            time_left: self.time_left(),
        };
        let patience = hello.time_left + GRACE;
        let answer = (link.send(&[hello])).and_then(|()| link.receive_within(patience));
        let what = format!("{address} did not gather all the ranks");
        match answer.map_err(|error| self.explain(what, error))? {
            Ruling::Welcome(id) => Ok(self.seat(link, id, None)),
            Ruling::Broken(cause) => Err(io::Error::other(cause)),
            other => Err(io::Error::other(format!("rank 0 answered {other:?}"))),
        }
    }

    /// It keeps trying: the other machine may not have started, or even have its name yet.
    fn connect(&self, whom: &str, port: impl Fn() -> io::Result<u16>) -> io::Result<TcpStream> {
        let attempt = |port: u16| {
            let mut last = io::Error::from(ErrorKind::AddrNotAvailable);
            for address in (self.host, port).to_socket_addrs()? {
                let patience = self.time_left().clamp(POLL, CONNECT_PATIENCE);
                match TcpStream::connect_timeout(&address, patience) {
                    // With nobody listening, a socket that gets this very port connects to itself.
                    Ok(stream) if stream.local_addr()? == address => {}
                    Ok(stream) => return Ok(stream),
                    Err(error) => last = error,
                }
            }
            Err(last)
        };
        loop {
            let port = port()?;
            match attempt(port) {
                Err(error) if self.time_left().is_zero() => {
                    let (host, past) = (self.host, past_timeout(self.at.timeout));
                    return Err(io::Error::other(format!(
                        "{whom} did not answer at {host}, port {port}, {past}: {error}"
                    )));
                }
                Err(_) => sleep(self.time_left().min(10 * POLL)),
                stream => return stream,
            }
        }
    }
}

#[cfg(test)]
mod tests;
