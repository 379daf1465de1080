//! A process may end at any moment, whatever its other threads are doing.

use crate::generated::{graph, with_empty_cache};
use crate::{assert_right_product, in_child};
use candle_core::{DType, Device};
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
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
    for delay in ["0", "10", "60", "200", "700"] {
        let variables = [("CANDLE_ROCM_BLAS", "on"), ("DELAY", delay)];
        let stderr = in_child(&variables, 0, "", || {
            let device = Device::new_rocm(0)?;
            // Its constructors run before we can reach its imports.
            device.as_rocm_device()?.rocblas_handle()?;
            thread::spawn(move || loop {
                if let Err(error) = assert_right_product(&device, 64, DType::F16) {
                    if !error.to_string().contains("the process is ending") {
                        eprintln!("{error}");
                    }
                    break;
                }
            });
            thread::sleep(Duration::from_millis(env::var("DELAY")?.parse()?));
            // As a handler of Ctrl-C does.
            let _ = thread::spawn(|| process::exit(0)).join();
            Ok(())
        });
        assert_eq!(stderr, "", "after {delay} ms");
    }
}
