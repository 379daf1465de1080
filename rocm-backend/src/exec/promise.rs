//! What other ranks still have to say about a result.

use crate::error::Error;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// Whoever makes one keeps it within a bounded time, so waiting for it is safe.
#[derive(Clone)]
pub struct Promise {
    outcome: Arc<OnceLock<Option<Error>>>,
    /// Its series and its number there, if every rank hears of each outcome in the series.
    pub(super) place: Option<(u64, u64)>,
}

impl Promise {
    pub fn new_series() -> u64 {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        COUNT.fetch_add(1, Relaxed)
    }

    pub fn new(place: Option<(u64, u64)>) -> Self {
        let outcome = Arc::default();
        Self { outcome, place }
    }

    pub fn keep(&self, failure: Option<Error>) {
        self.outcome.get_or_init(|| failure);
    }

    pub(super) fn is_kept(&self) -> bool {
        self.outcome.get().is_some()
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.outcome.get()?.clone()
    }

    pub(super) fn wait(&self) {
        self.outcome.wait();
    }
}
