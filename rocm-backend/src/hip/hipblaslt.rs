//! AMD's builds of rocBLAS start hipBLASLt for some GPUs, and abort the process if that fails. This
//! finds out first.

use super::runtime::{Hip, Refusal};
use crate::arch::rocblas_starts_hipblaslt;
use crate::error::Error;
use libloading::Library;
use std::env;
use std::ffi::c_void;
use std::path::{Path, PathBuf};

/// Room for rocBLAS's workspace, of up to 128 MiB, and then for the 25 MiB of a hipBLASLt handle,
/// which ends the process if it cannot have them.
const HANDLE_BYTES: usize = 256 << 20;

const NO_ROOM: &str = "the GPU has too little free memory to start hipBLASLt";

fn refusal(reason: String, is_final: bool) -> Refusal {
    let library = "rocBLAS";
    let error = Error::Library { library, reason };
    Refusal { error, is_final }
}

/// Whether a rocBLAS that was built with it would start it.
pub fn is_wanted(target: &str) -> bool {
    match env::var_os("ROCBLAS_USE_HIPBLASLT") {
        Some(choice) => choice.as_encoded_bytes().starts_with(b"1"),
        None => rocblas_starts_hipblaslt(target),
    }
}

pub fn is_linked(rocblas: &Path) -> bool {
    Api::linked_to(rocblas).is_some()
}

/// Whether a rocBLAS handle can be made on the current device, as far as hipBLASLt goes.
pub fn check_starts(hip: &Hip, rocblas: &Path, target: &str) -> Result<(), Refusal> {
    let Some(api) = is_wanted(target).then(|| Api::linked_to(rocblas)).flatten() else {
        return Ok(());
    };
    let lasting = |why| refusal(format!("it needs hipBLASLt, which {why}"), true);
    let library = super::discover::file_of(api.create as *const _);
    if !library.is_some_and(|library| has_kernels(&library, target)) {
        return Err(lasting(format!("has no kernels for {target}")));
    }
    check_room(hip)?;
    let mut handle = std::ptr::null_mut();
    // SAFETY: the handle is destroyed only if it was made.
    unsafe {
        match (api.create)(&mut handle) {
            0 => (api.destroy)(handle),
            status => return Err(lasting(format!("does not start (status {status})"))),
        };
    }
    Ok(())
}

pub fn check_room(hip: &Hip) -> Result<(), Refusal> {
    let room = hip.allocate(HANDLE_BYTES).ok().flatten();
    // SAFETY: nothing has used the memory.
    let _ = unsafe { hip.free(room.ok_or_else(|| refusal(NO_ROOM.into(), false))?) };
    Ok(())
}

struct Api {
    create: unsafe extern "C" fn(*mut *mut c_void) -> u32,
    destroy: unsafe extern "C" fn(*mut c_void) -> u32,
}

impl Api {
    /// `None` if this rocBLAS was built without hipBLASLt, as Debian's is.
    fn linked_to(rocblas: &Path) -> Option<Self> {
        // SAFETY: rocBLAS is loaded for good, and so are the libraries that it links, which a
        // look-up in it also searches. The types are those of `hipblaslt.h`.
        unsafe {
            let rocblas = Library::new(rocblas).ok()?;
            Some(Self {
                create: *rocblas.get(b"hipblasLtCreate").ok()?,
                destroy: *rocblas.get(b"hipblasLtDestroy").ok()?,
            })
        }
    }
}

fn has_kernels(library: &Path, target: &str) -> bool {
    let folders = match env::var_os("HIPBLASLT_TENSILE_LIBPATH") {
        Some(chosen) => vec![PathBuf::from(chosen)],
        None => ["hipblaslt/library", "../Tensile/library", "library"]
            .map(|folder| library.with_file_name(folder))
            .into(),
    };
    let is_index = |name: &str| {
        let stem = name.split('.').next().unwrap_or_default();
        let kind = stem.strip_prefix("TensileLibrary");
        kind.is_some_and(|kind| {
            ["", target].contains(&kind.trim_start_matches("_lazy").trim_start_matches('_'))
        })
    };
    (folders.into_iter())
        .flat_map(|folder| [folder.join(target), folder])
        .flat_map(|folder| folder.read_dir().into_iter().flatten().flatten())
        .any(|file| is_index(&file.file_name().to_string_lossy()))
}
