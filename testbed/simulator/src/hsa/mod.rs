//! The part of the HSA runtime that HIP calls. Numbers and layouts are those of `hsa.h` and
//! `hsa_ext_amd.h`; each function trusts its pointers as the real runtime does.

mod agent;
mod copy;
mod loader;
mod memory;
mod queue;
mod signal;

use std::ffi::{c_char, c_void};
use std::sync::LazyLock;
use std::time::Instant;

type Status = u32;
const SUCCESS: Status = 0;
const INVALID_ARGUMENT: Status = 0x1001;
const INVALID_ALLOCATION: Status = 0x1003;
const OUT_OF_RESOURCES: Status = 0x1008;
const INVALID_CODE_OBJECT: Status = 0x1010;
const INVALID_SYMBOL_NAME: Status = 0x1013;

const TICKS_PER_SECOND: u64 = 1_000_000_000;

type Visitor = unsafe extern "C" fn(u64, *mut c_void) -> Status;

fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64 + 1
}

unsafe fn answer<T>(out: *mut c_void, value: T) -> Status {
    out.cast::<T>().write_unaligned(value);
    SUCCESS
}

unsafe fn answer_text(out: *mut c_void, text: &str) -> Status {
    out.copy_from(text.as_ptr().cast(), text.len());
    answer(out.add(text.len()), 0u8)
}

/// Calls back for each item, until a call returns something other than success.
fn visit<T>(items: impl IntoIterator<Item = T>, call: impl FnMut(T) -> Status) -> Status {
    items
        .into_iter()
        .map(call)
        .find(|&status| status != SUCCESS)
        .unwrap_or(SUCCESS)
}

/// Defines calls that have nothing to do here. The C ABI lets them ignore their arguments.
macro_rules! succeed {
    ($($name:ident),* $(,)?) => {$(
        #[no_mangle]
        extern "C" fn $name() -> Status {
            SUCCESS
        }
    )*};
}

succeed!(
    hsa_init,
    hsa_shut_down,
    hsa_executable_freeze,
    hsa_amd_agents_allow_access,
    hsa_amd_coherency_set_type,
    hsa_amd_profiling_async_copy_enable,
    hsa_amd_profiling_set_profiler_enabled,
    hsa_amd_queue_cu_set_mask,
    hsa_amd_queue_set_priority,
    hsa_amd_register_system_event_handler,
);

#[no_mangle]
unsafe extern "C" fn hsa_status_string(status: Status, text: *mut *const c_char) -> Status {
    let message = match status {
        OUT_OF_RESOURCES => c"the simulated GPU is out of memory",

        _ => c"the simulator refused a call",
    };
    *text = message.as_ptr();
    SUCCESS
}

#[no_mangle]
unsafe extern "C" fn hsa_system_get_info(attribute: u32, out: *mut c_void) -> Status {
    const TIMESTAMP: u32 = 2;
    const TIMESTAMP_FREQUENCY: u32 = 3;
    const SVM_SUPPORTED: u32 = 0x201;
    const SVM_ACCESSIBLE_BY_DEFAULT: u32 = 0x202;
    const VIRTUAL_MEMORY_SUPPORTED: u32 = 0x205;
    match attribute {
        TIMESTAMP => answer(out, now()),
        TIMESTAMP_FREQUENCY => answer(out, TICKS_PER_SECOND),
        SVM_SUPPORTED | SVM_ACCESSIBLE_BY_DEFAULT | VIRTUAL_MEMORY_SUPPORTED => answer(out, false),
        _ => INVALID_ARGUMENT,
    }
}

#[no_mangle]
unsafe extern "C" fn hsa_system_get_major_extension_table(
    _extension: u16,
    _version: u16,
    size: usize,
    table: *mut u8,
) -> Status {
    table.write_bytes(0, size);
    SUCCESS
}
