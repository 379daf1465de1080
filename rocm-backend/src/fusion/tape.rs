//! One thread's pending ops, and where they are cut into stretches.
//!
//! A result can be left unwritten only if its tensor has been dropped, and models drop theirs when
//! a function returns. So a result that fusion might absorb is *open* until it is dropped, or is
//! seen to be needed anyway. A cut is *clean* if nothing before it is open, and no dropped result
//! is read after it: fusing across it could gain nothing. Cuts depend only on what was recorded,
//! never on time or on the cache, so every layer of a model is cut alike.

use super::signature::Signature;
use super::stretch::{Stretch, Wiring};
use crate::ir::Kind;
use smallvec::{smallvec, SmallVec};
use std::sync::Arc;

/// Shorter stretches would leave too few independent ops to share a launch.
const MIN_STRETCH: usize = 16;
/// A result that is still held after this many ops is taken to last.
const MAX_OPEN_OPS: usize = 96;
/// With this many ops and no clean cut, the tape is cut where that costs least.
const MAX_OPS: usize = 192;
/// A result that comes this soon after a matmul may be attention's scores.
const ATTENTION_PREFIX: usize = 8;
const NONE: usize = usize::MAX;
const UNNUMBERED: u16 = u16::MAX;

/// A buffer's place on a tape, for as long as a pending op mentions it.
pub type EntryId = u16;

struct Entry<H> {
    handle: H,
    /// Whether no op before those on the tape has mentioned it.
    is_new: bool,
    is_open: bool,
    /// Positions since the tape began, or `NONE`.
    last_use: usize,
    last_read: usize,
    last_write: usize,
    /// The first input of the op that last wrote to it, or if that had none the output itself.
    source: EntryId,
    /// Its number in the stretch that is being cut, or `UNNUMBERED`.
    number: u16,
}

/// What keeps a buffer alive on a tape.
pub trait Tracked: Clone {
    fn bytes(&self) -> usize;

    /// Whether its last tensor has been dropped on this thread. A drop on another does not count,
    /// since its timing would then decide what is fused.
    fn was_dropped_on(&self, thread: usize) -> bool;
}

/// A buffer of a stretch that outlasts it.
pub struct Kept<H> {
    pub handle: H,
    /// In the stretch.
    pub number: u16,
    /// Its entry, if ops that are still on the tape mention it.
    pub stays_as: Option<EntryId>,
    pub is_written_later: bool,
}

pub struct Tape<H> {
    thread: usize,
    ops: Vec<Arc<Signature>>,
    /// For each op.
    outputs: Vec<EntryId>,
    /// Each op's inputs, and then its output.
    mentions: Vec<EntryId>,
    entries: Vec<Option<Entry<H>>>,
    vacant: Vec<EntryId>,
    /// While a stretch is cut: its entries, in the order of their numbers.
    numbered: Vec<EntryId>,
    /// The position of the first pending op.
    start: usize,
    /// The position after the last matmul, or zero.
    after_matmul: usize,
    /// No op before this position has an open result.
    settled: usize,
    /// The end of the last op that reads a dropped result of those.
    reach: usize,
    /// The last clean cut.
    clean: usize,
}

impl<H: Tracked> Tape<H> {
    pub fn new(thread: usize) -> Self {
        Self {
            thread,
            ops: Vec::new(),
            outputs: Vec::new(),
            mentions: Vec::new(),
            entries: Vec::new(),
            vacant: Vec::new(),
            numbered: Vec::new(),
            start: 0,
            after_matmul: 0,
            settled: 0,
            reach: 0,
            clean: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.ops.len()
    }

    /// For a buffer that the next op mentions, and no pending one does.
    #[inline(always)]
    pub fn add_entry(&mut self, handle: H, is_new: bool) -> EntryId {
        let id = self.vacant.pop().unwrap_or_else(|| self.new_place());
        self.entries[usize::from(id)].get_or_insert_with(|| Entry {
            handle,
            is_new,
            is_open: is_new,
            last_use: NONE,
            last_read: NONE,
            last_write: NONE,
            source: id,
            number: UNNUMBERED,
        });
        id
    }

    #[cold]
    fn new_place(&mut self) -> EntryId {
        self.entries.push(None);
        (self.entries.len() - 1) as EntryId
    }

    /// Adds an input of the op that the next `push` adds.
    #[inline]
    pub fn read(&mut self, id: EntryId, op: &Signature) {
        let now = self.start + self.len();
        self.mentions.push(id);
        if let Some(entry) = &mut self.entries[usize::from(id)] {
            // No pattern reads one result on both sides of a matmul, but a skip connection does.
            if entry.last_read < self.after_matmul && !op.is_matmul {
                entry.is_open = false;
            }
            (entry.last_read, entry.last_use) = (now, now);
        }
    }

    #[inline(always)]
    pub fn push(&mut self, op: Arc<Signature>, output: EntryId) {
        let now = self.start + self.len();
        self.mentions.push(output);
        let source = self.mentions[self.mentions.len() - 1 - op.inputs.len()];
        if let Some(entry) = &mut self.entries[usize::from(output)] {
            // Parts from one source may be repeated heads. From several they extend a KV cache.
            let is_concatenation = entry.last_write != NONE && entry.source != source;
            entry.is_open &= op.may_be_absorbed && !is_concatenation;
            (entry.last_write, entry.last_use, entry.source) = (now, now, source);
        }
        if op.is_matmul {
            self.after_matmul = now + 1;
        }
        self.outputs.push(output);
        self.ops.push(op);
    }

    /// The buffers that pending ops mention.
    pub fn handles(&self) -> impl Iterator<Item = &H> {
        self.entries.iter().flatten().map(|entry| &entry.handle)
    }

    fn open_result(&self, id: EntryId) -> Option<&Entry<H>> {
        self.entries[usize::from(id)]
            .as_ref()
            .filter(|result| result.is_open)
    }

    /// How many ops should start now, if any.
    #[inline]
    pub fn due(&mut self) -> Option<usize> {
        if self.len() < MIN_STRETCH {
            return None;
        }
        let end = self.start + self.len();
        while let Some(&output) = self.outputs.get(self.settled - self.start) {
            match self.open_result(output) {
                Some(result) if result.handle.was_dropped_on(self.thread) => {
                    self.reach = self.reach.max(result.last_use + 1)
                }
                Some(_) if end - self.settled < MAX_OPEN_OPS => break,
                _ => {}
            }
            self.settled += 1;
            if self.reach <= self.settled {
                self.clean = self.settled;
            }
        }
        match self.clean - self.start {
            count @ MIN_STRETCH.. => Some(count),
            _ => (self.len() >= MAX_OPS).then(|| self.cheapest_cut()),
        }
    }

    /// For each cut, the bytes of results that it would force to be written. `may_go` says whether
    /// a result that is still held, of the op at a place, may yet be absorbed.
    fn forced_bytes(&self, may_go: impl Fn(usize, &Entry<H>) -> bool) -> Vec<usize> {
        let mut forced = vec![0usize; self.len() + 1];
        for (at, &output) in self.outputs.iter().enumerate() {
            let Some(result) = self.open_result(output) else {
                continue;
            };
            let last_cut = match result.handle.was_dropped_on(self.thread) {
                true => result.last_use - self.start,
                false if may_go(at, result) => self.len(),
                false => continue,
            };
            for bytes in &mut forced[at + 1..=last_cut] {
                *bytes = bytes.saturating_add(result.handle.bytes());
            }
        }
        forced
    }

    /// The latest cut that forces the fewest bytes of dropped results to be written.
    #[cold]
    fn cheapest_cut(&self) -> usize {
        let forced = self.forced_bytes(|_, _| false);
        let cuts = (MAX_OPEN_OPS / 2..=self.settled - self.start).rev();
        cuts.min_by_key(|&count| forced[count])
            .unwrap_or(self.len())
    }

    /// How many ops should start to let go of earlier buffers that `is_idle` picks: as many as
    /// gain the most memory, if that is more than `min_gain`. Only with `may_unfuse` is a pattern
    /// split for it.
    pub fn due_to_release(
        &self,
        min_gain: usize,
        may_unfuse: bool,
        is_idle: impl Fn(&H) -> bool,
    ) -> usize {
        let mut freed = vec![0usize; self.len() + 1];
        for entry in self.entries.iter().flatten() {
            if !entry.is_new && is_idle(&entry.handle) {
                for bytes in &mut freed[entry.last_use + 1 - self.start..] {
                    *bytes = bytes.saturating_add(entry.handle.bytes());
                }
            }
        }
        let may_be_scores = |at: usize, result: &Entry<H>| {
            let before = &self.ops[at.saturating_sub(ATTENTION_PREFIX)..=at];
            before.iter().any(|op| matches!(op.kind, Kind::Matmul))
                && (result.last_read != NONE || self.len() - at <= ATTENTION_PREFIX)
        };
        let forced = self.forced_bytes(may_be_scores);
        let gain = |&count: &usize| freed[count].saturating_sub(forced[count]);
        let cuts = (0..=self.len())
            .rev()
            .filter(|&count| may_unfuse || forced[count] == 0);
        cuts.max_by_key(gain)
            .filter(|count| gain(count) > min_gain)
            .unwrap_or(0)
    }

    /// Takes the first `count` ops, with their buffers. The handles of temporaries go to `spent`.
    pub fn cut(&mut self, count: usize, mut spent: impl FnMut(H)) -> (Stretch, Vec<Kept<H>>) {
        // This moves them all at once, where `drain` would one by one.
        self.ops.rotate_left(count);
        let ops = self.ops.split_off(self.len() - count);
        self.outputs.drain(..count);
        let left: usize = self.ops.iter().map(|op| op.inputs.len() + 1).sum();
        let taken = ..self.mentions.len() - left;
        let mut mentions = SmallVec::from_slice(&self.mentions[taken]);
        self.mentions.drain(taken);
        self.start += count;
        if self.clean != self.start {
            (self.settled, self.reach, self.clean) = (self.start, self.start, self.start);
        }

        self.numbered.resize(self.entries.len(), 0);
        let (entries, numbered) = (&mut self.entries[..], &mut self.numbered[..]);
        let (start, thread) = (self.start, self.thread);
        let count = renumber(&mut mentions, entries, numbered);
        let (mut is_temporary, mut kept): (SmallVec<_>, _) =
            (smallvec![false; count], Vec::with_capacity(count));
        let numbered = &numbered[..count];
        for (number, (is_temporary, &id)) in (0..).zip(is_temporary.iter_mut().zip(numbered)) {
            let place = &mut entries[usize::from(id)];
            if let Some(entry) = place.as_mut().filter(|entry| entry.last_use >= start) {
                (entry.is_new, entry.is_open, entry.number) = (false, false, UNNUMBERED);
                kept.push(Kept {
                    handle: entry.handle.clone(),
                    number,
                    stays_as: Some(id),
                    is_written_later: entry.last_write != NONE && entry.last_write >= start,
                });
            } else if let Some(Entry { handle, is_new, .. }) = place.take() {
                *is_temporary = is_new && handle.was_dropped_on(thread);
                match *is_temporary {
                    true => spent(handle),
                    false => kept.push(Kept {
                        handle,
                        number,
                        stays_as: None,
                        is_written_later: false,
                    }),
                }
            }
        }
        let first = self.vacant.len();
        self.vacant.extend_from_slice(numbered);
        for stays in kept.iter().rev().filter(|kept| kept.stays_as.is_some()) {
            self.vacant.swap_remove(first + usize::from(stays.number));
        }
        let wiring = Wiring {
            mentions,
            is_temporary,
        };
        (Stretch { ops, wiring }, kept)
    }
}

/// Numbers the entries in the order of their first mention, and puts those numbers in place of the
/// mentions. It lists the entries in `numbered`, and gives their count.
#[inline(never)]
fn renumber<H>(
    mentions: &mut [u16],
    entries: &mut [Option<Entry<H>>],
    numbered: &mut [EntryId],
) -> usize {
    let mut count = 0;
    for mention in mentions {
        if let Some(entry) = &mut entries[usize::from(*mention)] {
            if entry.number == UNNUMBERED {
                (entry.number, numbered[count]) = (count as u16, *mention);
                count += 1;
            }
            *mention = entry.number;
        }
    }
    count
}
