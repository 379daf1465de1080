//! What ranks and the hub say to each other.

use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Ranks that must make the same calls in the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Lane {
    All,
    Pair { from: usize, to: usize },
}

/// A call's place in its lane, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    pub lane: Lane,
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// All that must agree, in words that an error can show.
    pub what: String,
    /// Whether the rank found fault with its arguments, and so launches nothing.
    pub is_refused: bool,
    /// Whether it will launch only once it hears [`Ruling::Met`].
    pub awaits_peers: bool,
}

/// What a rank put into a collective.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Input {
    Sound,
    /// Sound if the lane's turns from this one on have passed. That saves a trip to the hub between
    /// one layer's collective and the next. One of the other two follows.
    SoundUnlessFailedSince(u64),
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    Called(Turn, Call),
    /// The rank's GPU has done its part, and was not cut short.
    Finished(Turn, Input),
    /// The rank has waited this long.
    Overdue(Turn, Duration),
    Aborted(String),
    Left,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ruling {
    /// All ranks have come, and this is RCCL's id.
    Welcome(Vec<u8>),
    Met(Lane),
    /// With the cause, if it failed. The communicator goes on either way.
    Decided(Turn, Option<String>),
    /// The communicator is of no more use, and all that was undecided has failed.
    Broken(String),
}

/// Such as "rank 1" or "ranks 1, 3". A long list is cut short.
pub fn name_ranks(ranks: &[usize]) -> String {
    const SHOWN: usize = 8;
    let list = Vec::from_iter(ranks.iter().take(SHOWN).map(usize::to_string)).join(", ");
    match ranks.len() {
        1 => format!("rank {list}"),
        ..=SHOWN => format!("ranks {list}"),
        count => format!("ranks {list} and {} more", count - SHOWN),
    }
}
