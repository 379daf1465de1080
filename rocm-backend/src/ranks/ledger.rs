//! From the ranks' reports to rulings.

use super::message::{name_ranks, Call, Input, Lane, Report, Ruling, Turn};
use crate::settings::past_timeout;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};

pub struct Ledger {
    books: FxHashMap<Lane, Book>,
    has_left: Vec<bool>,
    is_broken: bool,
    /// For each rank, what it has yet to be told.
    pub rulings: Vec<Vec<Ruling>>,
}

/// One lane's turns.
#[derive(Default)]
struct Book {
    decided: u64,
    last_failed: Option<u64>,
    open: VecDeque<Entry>,
}

struct Entry {
    /// The first to be reported, with its rank.
    first: (usize, Call),
    /// The ranks that have called, and their inputs once they have finished.
    parts: BTreeMap<usize, Option<Input>>,
}

/// Why the communicator breaks.
type Cause = String;

fn parties(lane: Lane, size: usize) -> Vec<usize> {
    match lane {
        Lane::All => Vec::from_iter(0..size),
        Lane::Pair { from, to } => vec![from, to],
    }
}

fn name(Turn { lane, number }: Turn) -> String {
    let number = number.saturating_add(1);
    match lane {
        Lane::All => format!("collective {number}"),
        Lane::Pair { from, to } => format!("transfer {number} from rank {from} to rank {to}"),
    }
}

impl Book {
    fn entry(&mut self, number: u64) -> Option<&mut Entry> {
        let at = number.checked_sub(self.decided)?;
        self.open.get_mut(usize::try_from(at).ok()?)
    }

    /// Of the first open turn, if that can be told yet: why it failed, or `None`.
    fn next_outcome(&self, parties: usize) -> Option<Option<String>> {
        let inputs = || (self.open.front().into_iter()).flat_map(|entry| entry.parts.values());
        if inputs().flatten().count() < parties {
            return None;
        }
        let mut is_known = true;
        for input in inputs().flatten() {
            match input {
                Input::Sound => {}
                Input::SoundUnlessFailedSince(since) => is_known &= self.last_failed < Some(*since),
                Input::Failed(cause) => return Some(Some(cause.clone())),
            }
        }
        is_known.then_some(None)
    }
}

impl Ledger {
    pub fn new(size: usize) -> Self {
        Self {
            books: FxHashMap::default(),
            has_left: vec![false; size],
            is_broken: false,
            rulings: vec![Vec::new(); size],
        }
    }

    /// Whether any two ranks could still exchange something.
    pub fn is_needed(&self) -> bool {
        !self.is_broken && self.has_left.iter().filter(|&&left| !left).count() > 1
    }

    pub fn hear(&mut self, rank: usize, report: Report) {
        let outcome = match report {
            _ if self.is_broken => Ok(()),
            Report::Called(turn, call) => self.called(rank, turn, call),
            Report::Finished(turn, input) => {
                self.finished(rank, turn, input);
                Ok(())
            }
            Report::Overdue(turn, waited) => self.overdue(turn, &past_timeout(waited)),
            Report::Aborted(cause) => Err(format!("rank {rank} gave up: {cause}")),
            Report::Left => self.left(rank),
        };
        outcome.unwrap_or_else(|cause| self.break_up(&cause));
    }

    /// The rank's link has failed.
    pub fn lose(&mut self, rank: usize, symptom: &str) {
        if !self.has_left[rank] {
            self.break_up(&format!(
                "rank {rank} has ended or cannot be reached: {symptom}"
            ));
        }
    }

    fn break_up(&mut self, cause: &str) {
        if !std::mem::replace(&mut self.is_broken, true) {
            self.tell(Lane::All, &Ruling::Broken(cause.into()));
        }
    }

    fn tell(&mut self, lane: Lane, ruling: &Ruling) {
        for rank in parties(lane, self.has_left.len()) {
            if !self.has_left[rank] {
                self.rulings[rank].push(ruling.clone());
            }
        }
    }

    fn called(&mut self, rank: usize, turn: Turn, call: Call) -> Result<(), Cause> {
        let parties = parties(turn.lane, self.has_left.len());
        let is_party =
            parties.contains(&rank) && parties.iter().all(|&it| it < self.has_left.len());
        let book = self.books.entry(turn.lane).or_default();
        if turn.number == book.decided + book.open.len() as u64 {
            book.open.push_back(Entry {
                first: (rank, call.clone()),
                parts: BTreeMap::new(),
            });
        }
        let Some(entry) = book.entry(turn.number).filter(|_| is_party) else {
            return Err(format!("rank {rank} reported {} out of turn", name(turn)));
        };
        let (other, first) = &entry.first;
        if call.what != first.what && !(call.is_refused && first.is_refused) {
            let mut both = [(*other, &first.what), (rank, &call.what)];
            both.sort();
            let [one, other] = both.map(|(rank, what)| format!("rank {rank} has {what}"));
            return Err(format!(
                "the ranks disagree on {}: {one}, and {other}",
                name(turn)
            ));
        }
        entry.parts.insert(rank, None);
        if call.awaits_peers && entry.parts.len() == parties.len() {
            self.tell(turn.lane, &Ruling::Met(turn.lane));
        }
        self.check_none_left(turn)
    }

    fn finished(&mut self, rank: usize, Turn { lane, number }: Turn, input: Input) {
        let parties = parties(lane, self.has_left.len()).len();
        let book = self.books.entry(lane).or_default();
        // A rank's last word on its input may come after the ruling.
        if let Some(part) = (book.entry(number)).and_then(|entry| entry.parts.get_mut(&rank)) {
            *part = Some(input);
        }
        let mut decided = Vec::new();
        while let Some(failure) = book.next_outcome(parties) {
            let number = book.decided;
            book.last_failed = failure.as_ref().map(|_| number).or(book.last_failed);
            book.open.pop_front();
            book.decided += 1;
            decided.push(Ruling::Decided(Turn { lane, number }, failure));
        }
        decided.iter().for_each(|ruling| self.tell(lane, ruling));
    }

    /// The turn in words, the ranks that have not called it, and those that have not finished it.
    fn state_of(&mut self, turn: Turn) -> Option<(String, Vec<usize>, Vec<usize>)> {
        let entry = self.books.get_mut(&turn.lane)?.entry(turn.number)?;
        let mut late = parties(turn.lane, self.has_left.len());
        late.retain(|rank| !matches!(entry.parts.get(rank), Some(Some(Input::Sound))));
        let (busy, absent) = late.iter().partition(|rank| entry.parts.contains_key(rank));
        let what = format!("{} ({})", name(turn), entry.first.1.what);
        Some((what, absent, busy))
    }

    fn overdue(&mut self, turn: Turn, past: &str) -> Result<(), Cause> {
        match self.state_of(turn) {
            None => Ok(()),
            Some((what, absent, busy)) if absent.is_empty() => Err(format!(
                "{} did not finish {what} {past}",
                name_ranks(&busy)
            )),
            Some((what, absent, _)) => Err(format!(
                "{} did not call {what} {past}",
                name_ranks(&absent)
            )),
        }
    }

    fn left(&mut self, rank: usize) -> Result<(), Cause> {
        self.has_left[rank] = true;
        let last_open = |(&lane, book): (&Lane, &Book)| Turn {
            lane,
            number: book.decided + (book.open.len() as u64).saturating_sub(1),
        };
        let turns = Vec::from_iter(self.books.iter().map(last_open));
        (turns.into_iter()).try_for_each(|turn| self.check_none_left(turn))
    }

    fn check_none_left(&mut self, turn: Turn) -> Result<(), Cause> {
        if !self.has_left.contains(&true) {
            return Ok(());
        }
        let (what, mut absent, _) = self.state_of(turn).unwrap_or_default();
        absent.retain(|&rank| self.has_left[rank]);
        match absent[..] {
            [] => Ok(()),
            _ => Err(format!(
                "{} dropped the communicator before {what}",
                name_ranks(&absent)
            )),
        }
    }
}

#[cfg(test)]
mod tests;
