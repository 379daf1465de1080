//! The injected dispatch failure.
//!
//! The testbed's HIP aborts when a queue reports an error, which would leave a program nothing to
//! handle. So the dispatch is dropped, and from then on the HIP calls that wait for the GPU
//! return `hipErrorLaunchFailure`. Programs get those calls by `dlsym`, which is wrapped here.

use crate::config::CONFIG;
use std::ffi::{c_char, c_void, CStr};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

const LAUNCH_FAILURE: i32 = 719;

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> usize;
/// Covers every call in `WAITS`: unused argument registers pass through.
type Wait = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> i32;

const WAITS: [(&CStr, Wait); 7] = [
    (c"hipDeviceSynchronize", wait::<0>),
    (c"hipStreamSynchronize", wait::<1>),
    (c"hipStreamQuery", wait::<2>),
    (c"hipEventSynchronize", wait::<3>),
    (c"hipEventQuery", wait::<4>),
    (c"hipMemcpy", wait::<5>),
    (c"hipMemcpyDtoH", wait::<6>),
];
static REAL_WAITS: [AtomicUsize; WAITS.len()] = [const { AtomicUsize::new(0) }; WAITS.len()];
static FAILED: AtomicBool = AtomicBool::new(false);

/// Counts a dispatch, and says whether it is the one to drop.
pub fn fails_this_dispatch() -> bool {
    static COUNT: AtomicU64 = AtomicU64::new(1);
    let fails = CONFIG.fail_dispatch == Some(COUNT.fetch_add(1, SeqCst));
    FAILED.fetch_or(fails, SeqCst);
    fails
}

unsafe extern "C" fn wait<const INDEX: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
) -> i32 {
    let real = std::mem::transmute::<usize, Wait>(REAL_WAITS[INDEX].load(SeqCst));
    match real(a, b, c, d, e) {
        0 if FAILED.load(SeqCst) => LAUNCH_FAILURE,
        status => status,
    }
}

/// Ends in a jump, because the real `dlsym` takes its search order from its caller's address.
#[unsafe(naked)]
#[no_mangle]
unsafe extern "C" fn dlsym(library: *mut c_void, name: *const c_char) -> usize {
    std::arch::naked_asm!(
        "push rdi",
        "push rsi",
        "push rax",
        "call {choose}",
        "pop rsi",
        "pop rsi",
        "pop rdi",
        "jmp rax",
        choose = sym choose_dlsym,
    )
}

/// Allocators call `dlsym` as they start, so this allocates nothing for other names.
unsafe extern "C" fn choose_dlsym(_library: *mut c_void, name: *const c_char) -> Dlsym {
    if wait_index(name).is_some() && CONFIG.fail_dispatch.is_some() {
        wrapping_dlsym
    } else {
        real_dlsym()
    }
}

unsafe fn wait_index(name: *const c_char) -> Option<usize> {
    WAITS
        .iter()
        .position(|(wait, _)| *wait == CStr::from_ptr(name))
}

unsafe fn real_dlsym() -> Dlsym {
    let real = libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), c"GLIBC_2.2.5".as_ptr());
    std::mem::transmute::<*mut c_void, Dlsym>(real)
}

unsafe extern "C" fn wrapping_dlsym(library: *mut c_void, name: *const c_char) -> usize {
    match (real_dlsym()(library, name), wait_index(name)) {
        (real, Some(index)) if real != 0 => {
            REAL_WAITS[index].store(real, SeqCst);
            WAITS[index].1 as usize
        }
        (real, _) => real,
    }
}
