//! The thread that compiles generated kernels, for all GPUs. Nothing waits for it.

use crate::codegen::Source;
use crate::error::{notice_once, Result};
use crate::hip::{exit, hiprtc, Hip};
use parking_lot::{Condvar, Mutex};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// A kernel's text for one target, and what has become of it.
pub struct Request {
    pub source: Source,
    hip: &'static Hip,
    target: &'static str,
    /// How often it would have been launched.
    pub uses: AtomicU32,
    /// `None` if it could not be compiled.
    code: OnceLock<Option<Vec<u8>>>,
}

struct State {
    waiting: Vec<Arc<Request>>,
    has_thread: bool,
    is_busy: bool,
}

static STATE: Mutex<State> = Mutex::new(State {
    waiting: Vec::new(),
    has_thread: false,
    is_busy: false,
});
static IS_IDLE: Condvar = Condvar::new();

impl Request {
    /// It is done at once if the cache on disk has it.
    pub fn new(source: Source, hip: &'static Hip, target: &'static str) -> Arc<Self> {
        let cached = hiprtc::cached(hip, &source.with_library(), target);
        Arc::new(Self {
            source,
            hip,
            target,
            uses: AtomicU32::new(0),
            code: cached.map_or_else(OnceLock::new, |code| Some(code).into()),
        })
    }

    /// `None` until that is known.
    pub fn code(&self) -> Option<Option<&[u8]>> {
        self.code.get().map(Option::as_deref)
    }

    /// On the calling thread, unless another has done it or is doing it.
    pub fn compile(&self) {
        self.code.get_or_init(|| {
            let text = self.source.with_library();
            or_notice(hiprtc::compile(self.hip, &text, &[], self.target, || ()))
        });
    }

    pub fn compile_later(self: &Arc<Self>) {
        let mut state = STATE.lock();
        state.waiting.push(self.clone());
        if !state.has_thread {
            let thread = std::thread::Builder::new().name("rocm-compile".into());
            state.has_thread = thread.stack_size(STACK_BYTES).spawn(serve).is_ok();
        }
    }
}

/// What LLVM expects of a main thread.
const STACK_BYTES: usize = 8 << 20;

/// The ordinary kernels go on serving, so a failure costs only speed.
pub fn or_notice<T>(outcome: Result<T>) -> Option<T> {
    let tell = |error: &_| {
        notice_once!("some ops take more launches, for lack of a generated kernel: {error}")
    };
    outcome.inspect_err(tell).ok()
}

/// The thread ends when there is nothing left to do.
fn serve() {
    loop {
        let mut state = STATE.lock();
        let most_used =
            (0..state.waiting.len()).max_by_key(|&at| state.waiting[at].uses.load(Relaxed));
        let Some(at) = most_used else {
            return state.has_thread = false;
        };
        let request = state.waiting.swap_remove(at);
        state.is_busy = true;
        drop(state);
        request.compile();
        STATE.lock().is_busy = false;
        IS_IDLE.notify_all();
    }
}

/// For a thread that may be ending the process: it starts no more compilations, and lets the one in
/// progress reach the cache. What was waiting is asked for again when it is next used.
pub fn stop() {
    let mut state = STATE.lock();
    (state.waiting.drain(..)).for_each(|request| request.uses.store(0, Relaxed));
    IS_IDLE.wait_while_for(&mut state, |state| state.is_busy, exit::PATIENCE);
}
