//! In-place writes that no gradient can follow. They are noted with the storage, so that every view
//! of it knows of them.

use parking_lot::{Mutex, RwLock};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A storage's lock, with those notes.
pub(crate) struct Watched<T> {
    lock: RwLock<T>,
    /// When it was last given values from a graph, and when a node of a graph was last written
    /// over. Each is counted as tensors' ids are, or is zero for never.
    times: [AtomicUsize; 2],
    last_op: Mutex<&'static str>,
}

impl<T> Watched<T> {
    #[inline]
    pub fn new(storage: T) -> Self {
        Self {
            lock: RwLock::new(storage),
            times: Default::default(),
            last_op: Mutex::new(""),
        }
    }

    /// `is_from_graph` says which of the two it is.
    pub fn note(&self, op: &'static str, now: usize, is_from_graph: bool) {
        *self.last_op.lock() = op;
        self.times[usize::from(!is_from_graph)].fetch_max(now, Relaxed);
    }

    /// When a write spoilt the gradients of the tensor with this id, if one has. A tensor that is
    /// newer than the write is a view of one that is older, or has been detached.
    #[inline]
    pub fn spoilt_at(&self, id: usize, has_op: bool) -> Option<usize> {
        let over_nodes = if has_op {
            self.times[1].load(Relaxed)
        } else {
            0
        };
        Some(self.times[0].load(Relaxed).max(over_nodes)).filter(|&time| time > id)
    }

    pub fn last_op(&self) -> &'static str {
        *self.last_op.lock()
    }
}

impl<T> std::ops::Deref for Watched<T> {
    type Target = RwLock<T>;

    #[inline]
    fn deref(&self) -> &RwLock<T> {
        &self.lock
    }
}
