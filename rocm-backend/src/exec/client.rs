//! Who work is done for. Ops may outlive the device and the thread that submitted them.

use super::missed_updates::MissedUpdates;
use super::verdict::{Failure, FailureLog};
use crate::arch::Target;
use crate::error::Error;
use crate::settings::Compilation;
use parking_lot::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::Arc;

/// The work that one device has been given, by all threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// As they were submitted, before fusion.
    pub ops: u64,
    /// Launches of our kernels and of custom ones.
    pub launches: u64,
    pub blas_calls: u64,
    pub miopen_calls: u64,
    /// Calls of RCCL's: collectives, sends and receives.
    pub collectives: u64,
    /// Stretches of ops for which a plan had to be compiled, and those that found one in the cache.
    pub plans_compiled: u64,
    pub plan_hits: u64,
    /// The plans that the cache holds now, for all devices on this GPU.
    pub plans_cached: u64,
    /// Calls of `hipMalloc` that gave memory, for all devices on this GPU.
    pub driver_allocations: u64,
}

/// One device.
pub struct Client {
    /// Devices that share one also share their plans.
    pub target: Mutex<Arc<Target>>,
    pub counters: Mutex<Counters>,
    pub compilation: Mutex<Compilation>,
    pub is_closed: AtomicBool,
}

/// One thread's use of one device.
pub struct Origin {
    pub client: Arc<Client>,
    pub failures: FailureLog,
    pub missed_updates: MissedUpdates,
}

impl Origin {
    pub fn new(client: Arc<Client>) -> Self {
        Self {
            client,
            failures: FailureLog::default(),
            missed_updates: MissedUpdates::default(),
        }
    }

    /// The thread has got a result, and `failure` is what it was told.
    pub fn heard(&self, failure: Option<&Failure>) {
        self.failures.forget(failure);
        failure.inspect(|failure| self.missed_updates.forget(failure));
    }

    /// The first failure that the thread has not heard of, which stands for them all.
    pub fn take_failure(&self) -> Option<Error> {
        self.missed_updates.clear();
        self.failures.take_first()
    }
}

impl Client {
    pub fn new(target: Arc<Target>, compilation: Compilation) -> Self {
        Self {
            target: target.into(),
            counters: Mutex::default(),
            compilation: compilation.into(),
            is_closed: AtomicBool::new(false),
        }
    }
}
