//! Lets ROCm's libraries finish before the process tears them down.
//!
//! `exit` destroys their statics while other threads go on. So our exit handler refuses new calls,
//! and waits for those in progress. Then it waits for the streams, and for the thread of the HSA
//! runtime that runs HIP's completion handlers a moment after a wait has returned.
//!
//! Exit handlers run in reverse, and the libraries make statics at any time, so ours could not stay
//! the first. They therefore register theirs through us, and each of those starts with ours.

use super::{fork, imports};
use crate::error::{end_notices, Error, Result};
use libloading::os::unix::{Library, RTLD_NOW};
use parking_lot::Mutex;
use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{sync_channel, SyncSender};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A GPU that has hung must not keep the process from ending.
pub const PATIENCE: Duration = Duration::from_secs(10);

const LIBRARIES: &[&str] = &[
    "libamdhip64",
    "libhsa-runtime64",
    "libhiprtc",
    "libamd_comgr",
    "libLLVM",
    "libclang-cpp",
    "liblld",
    "librocblas",
    "libhipblaslt",
    "libMIOpen",
    "librccl",
];

/// Waits for a stream, even during the exit.
pub(super) type Wait = Box<dyn Fn() + Send>;
type Destructor = unsafe extern "C" fn(*mut c_void);

static STREAMS: Mutex<Vec<Wait>> = Mutex::new(Vec::new());
static PRELUDE: OnceLock<fn()> = OnceLock::new();
static CALLS: AtomicUsize = AtomicUsize::new(0);
static IS_EXITING: AtomicBool = AtomicBool::new(false);
static GAVE_UP: AtomicBool = AtomicBool::new(false);

/// The process is not torn down while there is one.
pub(super) struct Call(());

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        CALLS.fetch_sub(1, SeqCst);
    }
}

/// Hold the result during each call of a library's.
#[inline]
pub(super) fn delay() -> Result<Call> {
    CALLS.fetch_add(1, SeqCst);
    let call = Call(());
    match IS_EXITING.load(SeqCst) {
        true => Err(Error::Exiting),
        false => Ok(call),
    }
}

pub(super) fn wait_for(stream: Wait) {
    STREAMS.lock().push(stream);
    go_first();
}

/// `prelude` runs while calls are still let through, to end the work that would never finish.
pub fn start_with(prelude: fn()) {
    PRELUDE.get_or_init(|| prelude);
}

/// Puts our handler before those of the libraries that are loaded now. Call it again after a step
/// that may have loaded more.
pub(super) fn go_first() {
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    // SAFETY: the handler may run at any time, and more than once. `register` has the right type.
    unsafe {
        libc::atexit(on_exit);
        imports::replace(LIBRARIES, c"__cxa_atexit", register as _);
    }
}

unsafe extern "C" fn register(run: Destructor, object: *mut c_void, library: *mut c_void) -> c_int {
    extern "C" {
        fn __cxa_atexit(run: Destructor, object: *mut c_void, library: *mut c_void) -> c_int;
    }
    unsafe extern "C" fn after_ours(both: *mut c_void) {
        let (run, object) = *Box::<(Destructor, *mut c_void)>::from_raw(both.cast());
        if !IS_EXITING.load(SeqCst) {
            on_exit();
        }
        run(object)
    }
    __cxa_atexit(
        after_ours,
        Box::into_raw(Box::new((run, object))).cast(),
        library,
    )
}

/// The exiting thread has already lost its thread-locals, HIP's included, so another one waits.
extern "C" fn on_exit() {
    if fork::is_child() || GAVE_UP.load(SeqCst) {
        return;
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    let deadline = now.unwrap_or_default() + PATIENCE;
    let deadline = libc::timespec {
        tv_sec: deadline.as_secs() as _,
        tv_nsec: deadline.subsec_nanos() as _,
    };
    // SAFETY: the thread takes no argument, and is joined only if it started.
    unsafe {
        let mut thread = std::mem::zeroed();
        if libc::pthread_create(&mut thread, null(), finish, null_mut()) == 0 {
            let status = libc::pthread_timedjoin_np(thread, null_mut(), &deadline);
            GAVE_UP.store(status != 0, SeqCst);
        }
    }
}

extern "C" fn finish(_: *mut c_void) -> *mut c_void {
    end_notices();
    PRELUDE.get().inspect(|prelude| prelude());
    IS_EXITING.store(true, SeqCst);
    while CALLS.load(SeqCst) > 0 {
        std::thread::sleep(Duration::from_micros(100));
    }
    for wait in STREAMS.lock().iter() {
        if GAVE_UP.load(SeqCst) {
            break;
        }
        wait();
    }
    if GAVE_UP.load(SeqCst) {
        return null_mut();
    }
    // HSA's one thread runs all the handlers that are due, in any order, and then looks again. Our
    // first is in the same pass as HIP's last or a later one, and so our second is after it.
    let _ = run_a_handler().and_then(|()| run_a_handler());
    null_mut()
}

/// `None` where HIP does not stand on HSA.
fn run_a_handler() -> Option<()> {
    const EQUAL: u32 = 0;
    type Handler = unsafe extern "C" fn(i64, *mut SyncSender<()>) -> bool;
    type CreateSignal = unsafe extern "C" fn(i64, u32, *const u64, *mut u64) -> u32;
    type AddHandler = unsafe extern "C" fn(u64, u32, i64, Handler, *mut SyncSender<()>) -> u32;

    unsafe extern "C" fn tell(_: i64, sender: *mut SyncSender<()>) -> bool {
        let _ = Box::from_raw(sender).send(());
        false
    }

    let (sender, ran) = sync_channel(1);
    let mut signal = 0;
    // SAFETY: the types are those of `hsa.h` and `hsa_ext_amd.h`. The handler runs once, since it
    // returns false, and it owns the sender.
    let added = unsafe {
        let create = hsa_function::<CreateSignal>("hsa_signal_create")?;
        let add = hsa_function::<AddHandler>("hsa_amd_signal_async_handler")?;
        create(0, 0, null(), &mut signal) == 0
            && add(signal, EQUAL, 0, tell, Box::into_raw(Box::new(sender))) == 0
    };
    added.then(|| ran.recv().ok())?
}

/// Looks where the dynamic linker did for HIP: among global symbols, and then in HSA's library.
///
/// # Safety
/// `F` is the function's type.
unsafe fn hsa_function<F: Copy>(name: &str) -> Option<F> {
    let find = |library: Library| Some(*library.get::<F>(name.as_bytes()).ok()?);
    let loaded = || Library::open(Some("libhsa-runtime64.so.1"), RTLD_NOW | libc::RTLD_NOLOAD);
    find(Library::this()).or_else(|| find(loaded().ok()?))
}
