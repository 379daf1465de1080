//! In-place updates that could not start.
//!
//! The target keeps what it held. But its thread has gone on as if it had been updated, as with a
//! KV cache. So until that thread hears of the failure, what it computes from the target fails too.

use super::slot::{Handle, Slot};
use super::verdict::{Failure, Verdict};
use parking_lot::Mutex;
use std::sync::{Arc, Weak};

#[derive(Default)]
pub struct MissedUpdates(Mutex<Vec<(Weak<Slot>, Verdict)>>);

impl MissedUpdates {
    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub fn of(&self, target: &Slot) -> Option<Verdict> {
        let all = self.0.lock();
        let found = all
            .iter()
            .find(|(slot, _)| std::ptr::eq(slot.as_ptr(), target));
        found.map(|(_, verdict)| verdict.clone())
    }

    /// With `None`, the target has since been overwritten.
    pub fn set(&self, target: &Handle, verdict: Option<Verdict>) {
        let (mut all, target) = (self.0.lock(), Arc::downgrade(target));
        all.retain(|(slot, _)| slot.strong_count() > 0 && !slot.ptr_eq(&target));
        all.extend(verdict.map(|verdict| (target, verdict)));
    }

    pub fn forget(&self, heard: &Failure) {
        let is_heard = |verdict: &Verdict| verdict.failure().is_some_and(|own| heard.covers(own));
        self.0.lock().retain(|(_, verdict)| !is_heard(verdict));
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
