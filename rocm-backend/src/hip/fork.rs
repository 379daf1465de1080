//! The child of a `fork` has none of HIP's threads or queues, nor our launch thread, and a lock
//! that one of those held would never be released. So the child must not touch the GPU at all.

use crate::error::{Error, Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// Call it before HIP starts.
pub(super) fn watch() {
    extern "C" fn in_child() {
        IS_CHILD.store(true, Relaxed);
    }
    // SAFETY: the handler only stores to an atomic, which is allowed after a fork.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

#[inline]
pub fn is_child() -> bool {
    IS_CHILD.load(Relaxed)
}

#[inline]
pub fn check() -> Result<()> {
    match is_child() {
        true => Err(Error::Forked),
        false => Ok(()),
    }
}
