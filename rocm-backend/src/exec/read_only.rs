//! A tape's entries for the buffers that its pending ops only read.

use super::slot::Slot;
use crate::fusion::EntryId;
use rustc_hash::FxHashMap;

/// The first tape to read a buffer keeps its entry in the slot, where it is found at once. Threads
/// share weights, so any other needs a table.
pub struct ReadOnly {
    recorder: u64,
    by_address: FxHashMap<usize, EntryId>,
}

fn address(slot: &Slot) -> usize {
    std::ptr::from_ref(slot) as usize
}

impl ReadOnly {
    pub fn new(recorder: u64) -> Self {
        Self {
            recorder,
            by_address: FxHashMap::default(),
        }
    }

    #[inline]
    pub fn get(&self, slot: &Slot) -> Option<EntryId> {
        match slot.first_reader.get() {
            (recorder, entry) if recorder == self.recorder => Some(entry),
            _ => self.by_address.get(&address(slot)).copied(),
        }
    }

    #[inline]
    pub fn insert(&mut self, slot: &Slot, entry: EntryId) {
        if !slot.first_reader.claim(self.recorder, entry) {
            self.by_address.insert(address(slot), entry);
        }
    }

    #[inline]
    pub fn remove(&mut self, slot: &Slot) -> Option<EntryId> {
        match slot.first_reader.get() {
            (recorder, entry) if recorder == self.recorder => {
                slot.first_reader.clear();
                Some(entry)
            }
            _ => self.by_address.remove(&address(slot)),
        }
    }
}
