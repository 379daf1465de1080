//! Executables and their symbols.

use super::agent::Agent;
use super::{
    answer, visit, Status, INVALID_ARGUMENT, INVALID_CODE_OBJECT, INVALID_SYMBOL_NAME, SUCCESS,
};
use crate::code::{CodeObject, Symbol};
use crate::config::CONFIG;
use crate::dispatch::KernelDescriptor;
use crate::{die, lock};
use std::ffi::{c_char, c_void, CStr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

/// Each code object, with the handle of its executable.
static LOADED: Mutex<Vec<(u64, Arc<CodeObject>)>> = Mutex::new(Vec::new());

pub fn code_with_kernel(descriptor: u64) -> Option<Arc<CodeObject>> {
    let loaded = lock(&LOADED);
    let (_, code) = loaded
        .iter()
        .find(|(_, code)| code.kernel_name(descriptor).is_some())?;
    Some(code.clone())
}

fn code_of(executable: u64) -> Vec<Arc<CodeObject>> {
    let loaded = lock(&LOADED);
    let own = loaded.iter().filter(|(owner, _)| *owner == executable);
    own.map(|(_, code)| code.clone()).collect()
}

struct Reader(*const [u8]);

#[no_mangle]
unsafe extern "C" fn hsa_code_object_reader_create_from_memory(
    start: *const u8,
    size: usize,
    out: *mut c_void,
) -> Status {
    answer(
        out,
        Box::new(Reader(std::ptr::slice_from_raw_parts(start, size))),
    )
}

#[no_mangle]
extern "C" fn hsa_code_object_reader_destroy(_reader: Option<Box<Reader>>) -> Status {
    SUCCESS
}

#[no_mangle]
unsafe extern "C" fn hsa_executable_create_alt(
    _profile: u32,
    _rounding: u32,
    _options: *const c_char,
    out: *mut c_void,
) -> Status {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    answer(out, NEXT.fetch_add(1, Ordering::Relaxed))
}

#[no_mangle]
extern "C" fn hsa_executable_destroy(executable: u64) -> Status {
    lock(&LOADED).retain(|(owner, _)| *owner != executable);
    SUCCESS
}

#[no_mangle]
unsafe extern "C" fn hsa_executable_load_agent_code_object(
    executable: u64,
    agent: Agent,
    reader: &Reader,
) -> Status {
    let code = match CodeObject::load(&*reader.0, agent.target()) {
        Ok(code) => code,
        Err(error) => {
            eprintln!("simulator: cannot load a code object: {error}");
            return INVALID_CODE_OBJECT;
        }
    };
    if CONFIG.audit
        && !code
            .symbols
            .iter()
            .any(|symbol| crate::dispatch::is_amds(&symbol.name))
    {
        let unsupported = code.unsupported_instructions();
        if !unsupported.is_empty() {
            die(format!("the audit failed\n  {}", unsupported.join("\n  ")));
        }
    }
    lock(&LOADED).push((executable, Arc::new(code)));
    SUCCESS
}

#[no_mangle]
unsafe extern "C" fn hsa_executable_get_symbol_by_name(
    executable: u64,
    name: *const c_char,
    _agent: *const Agent,
    out: *mut c_void,
) -> Status {
    let name = CStr::from_ptr(name).to_bytes();
    code_of(executable)
        .iter()
        .flat_map(|code| &code.symbols)
        .find(|symbol| symbol.name.as_bytes() == name)
        .map_or(INVALID_SYMBOL_NAME, |symbol| answer(out, symbol))
}

#[no_mangle]
unsafe extern "C" fn hsa_executable_iterate_symbols(
    executable: u64,
    visitor: unsafe extern "C" fn(u64, &Symbol, *mut c_void) -> Status,
    data: *mut c_void,
) -> Status {
    let code = code_of(executable);
    visit(code.iter().flat_map(|code| &code.symbols), |symbol| {
        visitor(executable, symbol, data)
    })
}

#[no_mangle]
unsafe extern "C" fn hsa_executable_symbol_get_info(
    symbol: &Symbol,
    attribute: u32,
    out: *mut c_void,
) -> Status {
    const IS_KERNEL: u32 = 0;
    const NAME_LENGTH: u32 = 1;
    const NAME: u32 = 2;
    const VARIABLE_SIZE: u32 = 9;
    const VARIABLE_IS_CONST: u32 = 10;
    const KERNEL_DYNAMIC_CALLSTACK: u32 = 15;
    const VARIABLE_ADDRESS: u32 = 21;
    const KERNEL_OBJECT: u32 = 22;
    match attribute {
        IS_KERNEL => answer(out, u32::from(symbol.kernel_name().is_some())),
        NAME_LENGTH => answer(out, symbol.name.len() as u32),
        NAME => {
            out.copy_from(symbol.name.as_ptr().cast(), symbol.name.len());
            SUCCESS
        }
        VARIABLE_SIZE => answer(out, symbol.size as u32),
        VARIABLE_IS_CONST => answer(out, false),
        KERNEL_DYNAMIC_CALLSTACK => answer(
            out,
            KernelDescriptor::at(symbol.address).has_dynamic_stack(),
        ),
        VARIABLE_ADDRESS | KERNEL_OBJECT => answer(out, symbol.address),
        _ => INVALID_ARGUMENT,
    }
}
