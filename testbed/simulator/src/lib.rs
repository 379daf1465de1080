//! An AMD GPU in software. See docs/simulator.md.
//!
//! `hsa` answers the calls that HIP makes, `dispatch` runs kernels, and `isa` turns the text of
//! an instruction into a closure over the state in `machine`.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod allocations;
mod code;
mod config;
mod cost;
mod disassembler;
mod dispatch;
mod failure;
mod hsa;
mod isa;
mod machine;
mod preload;
mod stats;
mod target;
mod topology;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ends the process at once. Exit handlers would wait for the queue that has just failed.
fn die(message: impl std::fmt::Display) -> ! {
    const EX_SOFTWARE: i32 = 70;
    let _first_fault_only = std::io::stderr().lock();
    eprintln!("simulator: {message}");
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(EX_SOFTWARE) }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    if let Err(error) = std::thread::Builder::new().name(name.into()).spawn(work) {
        die(format!("cannot start the {name} thread: {error}"));
    }
}
