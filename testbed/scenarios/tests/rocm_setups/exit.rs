//! A process may end at any moment, whatever its other threads are doing.

use crate::generated::{graph, with_empty_cache};
use crate::{assert_right_product, in_child};
use candle_core::{DType, Device};
use std::ffi::{c_int, c_void};
use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, process, thread};

/// Counts of exit handlers whose code is in a library, and in this program.
static HANDLERS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// It stands in for the C library's, in this program and all that it loads.
#[no_mangle]
unsafe extern "C" fn __cxa_atexit(run: *mut c_void, on: *mut c_void, of: *mut c_void) -> c_int {
    type Register = unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_void) -> c_int;
    let file_of = |code: *const c_void| {
        let mut found = std::mem::zeroed::<libc::Dl_info>();
        libc::dladdr(code, &mut found);
        found.dli_fbase
    };
    let is_own = file_of(run) == file_of(__cxa_atexit as _);
    HANDLERS[usize::from(is_own)].fetch_add(1, SeqCst);
    let next = libc::dlsym(libc::RTLD_NEXT, c"__cxa_atexit".as_ptr());
    std::mem::transmute::<*mut c_void, Register>(next)(run, on, of)
}

/// `exit` would run one that did not before ours, and so while the compiler works.
#[test]
fn the_compilers_exit_handlers_go_through_ours() {
    with_empty_cache(&[], || {
        let counts = || HANDLERS.each_ref().map(|count| count.load(SeqCst));
        let device = Device::new_rocm(0)?;
        let [theirs, ours] = counts();
        assert!(theirs > 0, "those of loading HIP were not counted");
        (0..3).try_for_each(|_| graph(&device).map(drop))?;
        device.as_rocm_device()?.wait_for_kernels();
        assert_eq!(graph(&device)?.1, 1);
        assert_eq!(counts()[0], theirs);
        assert!(counts()[1] > ours);
        Ok(())
    });
}

/// rocBLAS makes statics all through its first product.
#[test]
fn a_thread_in_the_middle_of_a_request_gets_an_error() {
    static OUTCOME: OnceLock<String> = OnceLock::new();
    // It is older than the backend's handler and ROCm's, so it runs after them.
    extern "C" fn report() {
        let start = Instant::now();
        while OUTCOME.get().is_none() && start.elapsed() < Duration::from_secs(60) {
            thread::sleep(Duration::from_millis(1));
        }
        let line = format!("the thread got: {:?}", OUTCOME.get());
        io::stderr().write_all(line.as_bytes()).unwrap();
    }

    for delay in ["0", "10", "60", "200", "700"] {
        let variables = [
            ("CANDLE_SIM_ARCH", "gfx1100"),
            ("CANDLE_ROCM_BLAS", "on"),
            ("DELAY", delay),
        ];
        let stderr = in_child(&variables, 0, "the thread got", || {
            // SAFETY: the handler may run at any time.
            unsafe { libc::atexit(report) };
            let device = Device::new_rocm(0)?;
            // Its constructors run before we can reach its imports.
            device.as_rocm_device()?.rocblas_handle()?;
            thread::spawn(move || loop {
                if let Err(error) = assert_right_product(&device, 64, DType::F16) {
                    break OUTCOME.set(error.to_string());
                }
            });
            thread::sleep(Duration::from_millis(env::var("DELAY")?.parse()?));
            // As a handler of Ctrl-C does.
            let _ = thread::spawn(|| process::exit(0)).join();
            Ok(())
        });
        let (notices, outcome) = stderr.split_once("the thread got").unwrap();
        assert!(outcome.contains("the process is ending"), "{stderr}");
        assert!(!notices.contains("the process is ending"), "{stderr}");
    }
}
