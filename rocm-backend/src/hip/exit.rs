//! Lets HIP finish before the process tears it down.
//!
//! A wait returns when the GPU is done, and a thread of the HSA runtime runs HIP's completion
//! handler a moment later. HIP's exit code frees what that handler uses, and no HIP call waits for
//! it. So our exit handler stops our launch threads, and waits for the streams and then for that thread, through HSA.

use super::fork;
use super::handles::Stream;
use libloading::os::unix::{Library, RTLD_NOW};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{sync_channel, SyncSender};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A GPU that has hung must not keep the process from ending.
pub const PATIENCE: Duration = Duration::from_secs(10);

static STREAMS: Mutex<Vec<Stream>> = Mutex::new(Vec::new());
static IS_EXITING: RwLock<bool> = RwLock::new(false);
static GAVE_UP: AtomicBool = AtomicBool::new(false);

/// A thread of our own holds this while it calls HIP. `None` once the process is exiting.
pub fn delay() -> Option<RwLockReadGuard<'static, bool>> {
    Some(IS_EXITING.read()).filter(|is_exiting| !**is_exiting)
}

pub fn wait_for(stream: Stream) {
    STREAMS.lock().push(stream);
    wait_before_teardown();
}

/// Exit handlers run in reverse, so call this again after a library has registered its own.
pub fn wait_before_teardown() {
    // SAFETY: the handler may run at any time, and more than once.
    unsafe { libc::atexit(on_exit) };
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
    *IS_EXITING.write() = true;
    let streams = STREAMS.lock().clone();
    for stream in streams {
        // Nobody is left to hear of a failure.
        let _ = stream.synchronize();
        if GAVE_UP.load(SeqCst) {
            return null_mut();
        }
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
