//! Machine code to text, by ROCm's own comgr library.

use crate::target::Target;
use crate::{die, lock};
use libloading::Library;
use std::collections::BTreeMap;
use std::ffi::{c_char, CStr, CString};
use std::sync::{LazyLock, Mutex};

struct Request<'a> {
    code: &'a [u8],
    text: String,
}

type Read = unsafe extern "C" fn(u64, *mut u8, u64, *mut Request) -> u64;
type Print = unsafe extern "C" fn(*const c_char, *mut Request);
type Annotate = extern "C" fn(u64, *mut Request);
type Create = unsafe extern "C" fn(*const c_char, Read, Print, Annotate, *mut u64) -> u32;
type Disassemble = unsafe extern "C" fn(u64, u64, *mut Request, *mut u64) -> u32;

struct Comgr {
    create: Create,
    disassemble: Disassemble,
    by_target: BTreeMap<&'static str, u64>,
    _library: Library,
}

static COMGR: LazyLock<Mutex<Comgr>> = LazyLock::new(|| {
    // SAFETY: the types above are those of amd_comgr.h.
    let load = || unsafe {
        let library = Library::new("libamd_comgr.so.3")?;
        Ok::<_, libloading::Error>(Comgr {
            create: *library.get(b"amd_comgr_create_disassembly_info")?,
            disassemble: *library.get(b"amd_comgr_disassemble_instruction")?,
            by_target: BTreeMap::new(),
            _library: library,
        })
    };
    Mutex::new(load().unwrap_or_else(|error| die(format!("no disassembler: {error}"))))
});

/// The text and size of the instruction that starts `code`, if it is one.
pub fn disassemble(target: &Target, code: &[u8]) -> Option<(String, usize)> {
    ask_comgr(target, code).or_else(|| gfx9_cmpx(target, code))
}

/// comgr rejects a 64-bit `v_cmpx` of gfx9 whose destination is not EXEC, though it is valid.
fn gfx9_cmpx(target: &Target, code: &[u8]) -> Option<(String, usize)> {
    let mut patched = *code
        .first_chunk::<8>()
        .filter(|_| target.family.is_gfx9())?;
    let destination = std::mem::replace(&mut patched[0], crate::machine::sgpr::EXEC);
    let (text, size) =
        ask_comgr(target, &patched).filter(|(text, _)| text.starts_with("v_cmpx_"))?;
    let registers = format!("s[{destination}:{}]", u32::from(destination) + 1);
    Some((text.replacen("exec", &registers, 1), size))
}

fn ask_comgr(target: &Target, code: &[u8]) -> Option<(String, usize)> {
    let comgr = &mut *lock(&COMGR);
    let handle = *comgr.by_target.entry(target.name).or_insert_with(|| {
        let isa = CString::new(target.isa_name()).unwrap_or_default();
        let mut handle = 0;
        // SAFETY: the pointers outlive the call.
        if unsafe { (comgr.create)(isa.as_ptr(), read, print, annotate, &mut handle) } != 0 {
            die(format!("comgr cannot disassemble {}", target.name));
        }
        handle
    });
    let mut request = Request {
        code,
        text: String::new(),
    };
    let mut size = 0;
    // SAFETY: the callbacks take the request, which outlives the call.
    let status = unsafe { (comgr.disassemble)(handle, 0, &mut request, &mut size) };
    (status == 0).then_some((request.text, size as usize))
}

unsafe extern "C" fn read(from: u64, to: *mut u8, size: u64, request: *mut Request) -> u64 {
    let code = (*request).code;
    let code = code.get(from as usize..).unwrap_or_default();
    let size = code.len().min(size as usize);
    to.copy_from(code.as_ptr(), size);
    size as u64
}

unsafe extern "C" fn print(text: *const c_char, request: *mut Request) {
    (*request).text = CStr::from_ptr(text).to_string_lossy().trim().into();
}

extern "C" fn annotate(_address: u64, _request: *mut Request) {}
