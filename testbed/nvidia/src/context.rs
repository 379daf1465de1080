//! HIP's per-thread state, the current device and the last error, over CUDA's contexts.

use crate::cuda::{driver, Driver, Handle, Status};
use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;

// HIP numbers its errors as the CUDA driver does, so statuses pass through unchanged.
pub const SUCCESS: Status = 0;
pub const INVALID_CONFIGURATION: Status = 9;
pub const NO_DEVICE: Status = 100;

thread_local! {
    static DEVICE: Cell<Option<c_int>> = const { Cell::new(None) };
    static LAST_ERROR: Cell<Status> = const { Cell::new(SUCCESS) };
}

#[inline]
pub fn check(status: Status) -> Result<(), Status> {
    match status {
        SUCCESS => Ok(()),
        error => Err(error),
    }
}

#[inline]
fn record(outcome: Result<(), Status>) -> Status {
    outcome
        .inspect_err(|&error| LAST_ERROR.set(error))
        .err()
        .unwrap_or(SUCCESS)
}

pub fn take_last_error() -> Status {
    LAST_ERROR.replace(SUCCESS)
}

pub fn current_device() -> c_int {
    DEVICE.get().unwrap_or(0)
}

/// Runs a call that needs the driver started, but no device.
pub fn with_driver(call: impl FnOnce(&Driver) -> Result<(), Status>) -> Status {
    record(driver().ok_or(NO_DEVICE).and_then(|cuda| {
        // SAFETY: takes no pointer, and may be repeated.
        check(unsafe { (cuda.cuInit)(0) })?;
        call(cuda)
    }))
}

/// Runs a call on this thread's device, which is the first until another is chosen.
#[inline]
pub fn on_device(call: impl FnOnce(&Driver) -> Status) -> Status {
    match (select(current_device()), driver()) {
        (SUCCESS, Some(cuda)) => record(check(call(cuda))),
        (error, _) => error,
    }
}

#[inline]
pub fn select(ordinal: c_int) -> Status {
    if DEVICE.get() == Some(ordinal) {
        return SUCCESS;
    }
    with_driver(|cuda| {
        let mut device = 0;
        let mut context: Handle = ptr::null_mut();
        // SAFETY: both pointers are to locals. The context is never released, because HIP's
        // devices also last as long as the process.
        unsafe {
            check((cuda.cuDeviceGet)(&mut device, ordinal))?;
            check((cuda.cuDevicePrimaryCtxRetain)(&mut context, device))?;
            check((cuda.cuCtxSetCurrent)(context))?;
        }
        DEVICE.set(Some(ordinal));
        Ok(())
    })
}
