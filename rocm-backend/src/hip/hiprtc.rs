//! Compiles kernels at run time: generated ones, callers' own, and all for a GPU that the build
//! embedded no code for.

use super::runtime::{string_at, Hip};
use super::sys::hiprtc as sys;
use super::{discover, exit};
use crate::error::{Error, Result};
use candle_kernels::hip::cache::Entry;
use candle_kernels::hip::flags::compiler_flags;
use std::ffi::CString;
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::{Once, OnceLock};

/// A name that `#include` may give, and the text.
pub type Header<'a> = (&'a str, &'a str);

fn api(hip: &Hip) -> Result<&'static sys::Api> {
    static API: OnceLock<Result<sys::Api>> = OnceLock::new();
    let files = ["libhiprtc.so.6", "libhiprtc.so.7"];
    let load = || hip.load_companion("hiprtc", files, sys::Api::from_library);
    API.get_or_init(load).as_ref().map_err(Error::clone)
}

/// Ahead of time, so that no thread of ours is loading it as the process ends. A failure is
/// reported when something is to be compiled.
pub fn load(hip: &Hip) {
    let _ = api(hip);
}

pub fn file(hip: &Hip) -> Result<Option<PathBuf>> {
    api(hip).map(|api| discover::file_of(api.hiprtcCreateProgram as *const _))
}

/// The code object for `source`, from the cache on disk if it is there, and else after `on_miss`.
pub fn compile(
    hip: &Hip,
    source: &str,
    headers: &[Header],
    target: &str,
    on_miss: impl FnOnce(),
) -> Result<Vec<u8>> {
    let (flags, entry) = (compiler_flags(target), entry(hip, source, headers, target)?);
    if let Some(code) = entry.read() {
        return Ok(code);
    }
    let (api, _call) = (api(hip)?, exit::delay()?);
    on_miss();
    let code = Program::new(api, source, headers)?.compile(&flags)?;
    static FIRST: Once = Once::new();
    FIRST.call_once(exit::go_first);
    entry.write(&code);
    Ok(code)
}

/// The same without compiling.
pub fn cached(hip: &Hip, source: &str, target: &str) -> Option<Vec<u8>> {
    entry(hip, source, &[], target).ok()?.read()
}

fn entry(hip: &Hip, source: &str, headers: &[Header], target: &str) -> Result<Entry> {
    let texts = headers.iter().flat_map(|&(name, text)| [name, text]);
    let whole = Vec::from_iter([source].into_iter().chain(texts)).join("\0");
    let compiler = format!("hiprtc {}", hip.version()?);
    Ok(Entry::new(&compiler, &compiler_flags(target), &whole))
}

struct Program<'a> {
    api: &'a sys::Api,
    handle: sys::hiprtcProgram,
}

impl<'a> Program<'a> {
    fn new(api: &'a sys::Api, source: &str, headers: &[Header]) -> Result<Self> {
        let source = c_string(source)?;
        let owned = headers
            .iter()
            .map(|(name, text)| Ok((c_string(name)?, c_string(text)?)));
        let owned = owned.collect::<Result<Vec<_>>>()?;
        let (mut names, mut texts): (Vec<_>, Vec<_>) = owned
            .iter()
            .map(|(name, text)| (name.as_ptr(), text.as_ptr()))
            .unzip();
        let mut handle = null_mut();
        // SAFETY: the strings outlive the call, which copies them.
        let status = unsafe {
            api.hiprtcCreateProgram(
                &mut handle,
                source.as_ptr(),
                c"kernels.hip".as_ptr(),
                names.len() as i32,
                texts.as_mut_ptr(),
                names.as_mut_ptr(),
            )
        };
        check("hiprtcCreateProgram", status, String::new)?;
        Ok(Self { api, handle })
    }

    fn compile(&self, flags: &[String]) -> Result<Vec<u8>> {
        let options = flags.iter().map(|flag| c_string(flag));
        let options = options.collect::<Result<Vec<_>>>()?;
        let mut pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (api, mut size) = (self.api, 0);
        // SAFETY: the program is live, the options outlive the call, and `code` has the size
        // that hiprtc asked for.
        unsafe {
            let status =
                api.hiprtcCompileProgram(self.handle, pointers.len() as i32, pointers.as_mut_ptr());
            check("hiprtcCompileProgram", status, || self.log())?;
            check(
                "hiprtcGetCodeSize",
                api.hiprtcGetCodeSize(self.handle, &mut size),
                String::new,
            )?;
            let mut code = vec![0u8; size];
            check(
                "hiprtcGetCode",
                api.hiprtcGetCode(self.handle, code.as_mut_ptr().cast()),
                String::new,
            )?;
            Ok(code)
        }
    }

    fn log(&self) -> String {
        let mut size = 0;
        // SAFETY: `log` has room for the text, and one more zero that ends it in any case.
        unsafe {
            self.api.hiprtcGetProgramLogSize(self.handle, &mut size);
            let mut log = vec![0; size + 1];
            self.api.hiprtcGetProgramLog(self.handle, log.as_mut_ptr());
            string_at(log.as_ptr())
        }
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is live, and is not used again.
        unsafe { self.api.hiprtcDestroyProgram(&mut self.handle) };
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| Error::invalid("hiprtc", error.to_string()))
}

fn check(
    call: &'static str,
    code: sys::hiprtcResult,
    message: impl FnOnce() -> String,
) -> Result<()> {
    match code {
        sys::HIPRTC_SUCCESS => Ok(()),
        _ => Err(Error::Call {
            call,
            code,
            message: message(),
        }),
    }
}
