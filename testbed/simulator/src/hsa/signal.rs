//! Signals. Every wait sleeps, whatever HIP asks for, so an idle GPU takes no CPU.

use super::agent::Agent;
use super::{answer, now, Status, SUCCESS};
use crate::config::CONFIG;
use crate::lock;
use std::ffi::c_void;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};
use std::sync::{Condvar, Mutex, Once, PoisonError};
use std::time::Duration;

#[derive(Clone, Copy)]
#[repr(u32)]
#[allow(dead_code)] // HIP makes the values.
pub enum Condition {
    Equal,
    NotEqual,
    Less,
    AtLeast,
}

impl Condition {
    pub fn holds(self, value: i64, reference: i64) -> bool {
        match self {
            Condition::Equal => value == reference,
            Condition::NotEqual => value != reference,
            Condition::Less => value < reference,
            Condition::AtLeast => value >= reference,
        }
    }
}

/// Starts as an `amd_signal_t`, which HIP reads directly.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Signal {
    kind: i64,
    value: AtomicI64,
    _mailbox: [u64; 2],
    start_time: AtomicU64,
    end_time: AtomicU64,
    _reserved: [u64; 2],
    handlers: AtomicU32,
    sleepers: Mutex<u32>,
    changed: Condvar,
}

/// Signals are reused and never freed: a waiter may destroy one that is still being notified.
static UNUSED: Mutex<Vec<&'static Signal>> = Mutex::new(Vec::new());

impl Signal {
    pub fn new(value: i64) -> &'static Signal {
        const USER_KIND: i64 = 1;
        let reused = lock(&UNUSED).pop();
        let signal = reused.unwrap_or_else(|| {
            Box::leak(Box::new(Signal {
                kind: USER_KIND,
                ..Signal::default()
            }))
        });
        signal.value.store(value, SeqCst);
        signal
    }

    pub fn wait(&self, done: impl Fn(i64) -> bool) {
        self.wait_for(Duration::MAX, done);
    }

    fn wait_for(&self, timeout: Duration, done: impl Fn(i64) -> bool) -> i64 {
        let mut value = self.value.load(SeqCst);
        if !done(value) {
            let mut sleepers = lock(&self.sleepers);
            *sleepers += 1;
            let woken = self.changed.wait_timeout_while(sleepers, timeout, |_| {
                value = self.value.load(SeqCst);
                !done(value)
            });
            *woken.unwrap_or_else(PoisonError::into_inner).0 -= 1;
        }
        value
    }

    pub fn notify(&self) {
        if *lock(&self.sleepers) > 0 {
            self.changed.notify_all();
        }
        if self.handlers.load(SeqCst) > 0 {
            drop(lock(&HANDLERS));
            HANDLER_DUE.notify_one();
        }
    }

    pub fn complete(&self, start_time: u64) {
        self.start_time.store(start_time, Relaxed);
        self.end_time.store(now(), Relaxed);
        hsa_signal_add_relaxed(self, -1);
    }
}

#[no_mangle]
unsafe extern "C" fn hsa_signal_create(
    value: i64,
    _count: u32,
    _consumers: *const Agent,
    out: *mut c_void,
) -> Status {
    answer(out, Signal::new(value))
}

#[no_mangle]
unsafe extern "C" fn hsa_amd_signal_create(
    value: i64,
    _count: u32,
    _consumers: *const Agent,
    _attributes: u64,
    out: *mut c_void,
) -> Status {
    answer(out, Signal::new(value))
}

#[no_mangle]
extern "C" fn hsa_signal_destroy(signal: Option<&'static Signal>) -> Status {
    lock(&UNUSED).extend(signal.filter(|signal| signal.handlers.load(SeqCst) == 0));
    SUCCESS
}

#[no_mangle]
unsafe extern "C" fn hsa_amd_signal_value_pointer(signal: &Signal, out: *mut c_void) -> Status {
    answer(out, signal.value.as_ptr())
}

#[no_mangle]
extern "C" fn hsa_signal_load_relaxed(signal: &Signal) -> i64 {
    signal.value.load(SeqCst)
}

#[no_mangle]
extern "C" fn hsa_signal_silent_store_relaxed(signal: &Signal, value: i64) {
    signal.value.store(value, SeqCst);
}

#[no_mangle]
extern "C" fn hsa_signal_store_relaxed(signal: &Signal, value: i64) {
    signal.value.store(value, SeqCst);
    signal.notify();
}

#[no_mangle]
extern "C" fn hsa_signal_store_screlease(signal: &Signal, value: i64) {
    hsa_signal_store_relaxed(signal, value);
}

#[no_mangle]
extern "C" fn hsa_signal_add_relaxed(signal: &Signal, value: i64) {
    signal.value.fetch_add(value, SeqCst);
    signal.notify();
}

#[no_mangle]
extern "C" fn hsa_signal_subtract_relaxed(signal: &Signal, value: i64) {
    hsa_signal_add_relaxed(signal, value.wrapping_neg());
}

#[no_mangle]
extern "C" fn hsa_signal_wait_scacquire(
    signal: &Signal,
    condition: Condition,
    reference: i64,
    ticks: u64,
) -> i64 {
    signal.wait_for(Duration::from_nanos(ticks), |value| {
        condition.holds(value, reference)
    })
}

#[no_mangle]
unsafe extern "C" fn hsa_amd_profiling_get_async_copy_time(
    signal: &Signal,
    out: *mut c_void,
) -> Status {
    answer(
        out,
        [
            signal.start_time.load(Relaxed),
            signal.end_time.load(Relaxed),
        ],
    )
}

#[no_mangle]
unsafe extern "C" fn hsa_amd_profiling_get_dispatch_time(
    _agent: Agent,
    signal: &Signal,
    out: *mut c_void,
) -> Status {
    hsa_amd_profiling_get_async_copy_time(signal, out)
}

struct Handler {
    signal: &'static Signal,
    condition: Condition,
    reference: i64,
    /// Returns whether to stay registered.
    call: extern "C" fn(i64, usize) -> bool,
    data: usize,
}

static HANDLERS: Mutex<Vec<Handler>> = Mutex::new(Vec::new());
static HANDLER_DUE: Condvar = Condvar::new();

#[no_mangle]
extern "C" fn hsa_amd_signal_async_handler(
    signal: &'static Signal,
    condition: Condition,
    reference: i64,
    call: extern "C" fn(i64, usize) -> bool,
    data: usize,
) -> Status {
    static THREAD: Once = Once::new();
    THREAD.call_once(|| crate::spawn("sim-handlers", run_handlers));
    signal.handlers.fetch_add(1, SeqCst);
    lock(&HANDLERS).push(Handler {
        signal,
        condition,
        reference,
        call,
        data,
    });
    HANDLER_DUE.notify_one();
    SUCCESS
}

fn run_handlers() {
    let mut handlers = lock(&HANDLERS);
    loop {
        let due = handlers.iter().enumerate().find_map(|(index, handler)| {
            let value = handler.signal.value.load(SeqCst);
            handler
                .condition
                .holds(value, handler.reference)
                .then_some((index, value))
        });
        let Some((index, value)) = due else {
            handlers = HANDLER_DUE
                .wait(handlers)
                .unwrap_or_else(PoisonError::into_inner);
            continue;
        };
        let handler = handlers.remove(index);
        drop(handlers);
        std::thread::sleep(CONFIG.handler_delay);
        let stays = (handler.call)(value, handler.data);
        handlers = lock(&HANDLERS);
        if stays {
            handlers.push(handler);
        } else {
            handler.signal.handlers.fetch_sub(1, SeqCst);
        }
    }
}
