//! Moves programs that use HIP onto the ROCm root's dynamic loader.
//!
//! The root's libraries need a newer glibc than the host may have. Every descendant of
//! `cargo xtask sim` preloads this library, and those that name the HIP library start again under
//! the root's loader before `main`. Compilers, shells and build tools run as they are.

use std::ffi::{c_char, c_int, CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, slice};

/// The real program, in a process whose `/proc/self/exe` is the root's loader.
static PROGRAM: OnceLock<&CStr> = OnceLock::new();

#[used]
#[link_section = ".init_array"]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    let Some(root) = env::var_os("CANDLE_SIM_ROOT") else {
        return;
    };
    // SAFETY: the auxiliary vector is always readable, and AT_EXECFN is a string that stays.
    unsafe {
        let loader_is_the_program = libc::getauxval(libc::AT_BASE) == 0;
        if loader_is_the_program {
            PROGRAM.get_or_init(|| CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as _));
        } else if libc::dl_iterate_phdr(Some(names_hip), std::ptr::null_mut()) == NAMES_HIP {
            let error = restart(Path::new(&root));
            eprintln!("simulator: cannot start the loader in {root:?}: {error}");
            libc::_exit(127);
        }
    }
}

const NAMES_HIP: c_int = 2;

/// Searches the read-only segments of the first object, which is the program, and stops there.
unsafe extern "C" fn names_hip(
    object: *mut libc::dl_phdr_info,
    _size: usize,
    _data: *mut libc::c_void,
) -> c_int {
    let object = &*object;
    let found = slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into())
        .iter()
        .filter(|segment| segment.p_type == libc::PT_LOAD)
        .filter(|segment| segment.p_flags & (libc::PF_R | libc::PF_W) == libc::PF_R)
        .any(|segment| {
            let start = (object.dlpi_addr + segment.p_vaddr) as *const u8;
            let bytes = slice::from_raw_parts(start, segment.p_filesz as usize);
            memchr::memmem::find(bytes, b"amdhip64").is_some()
        });
    if found {
        NAMES_HIP
    } else {
        1
    }
}

fn restart(root: &Path) -> std::io::Error {
    let program = match env::current_exe() {
        Ok(program) => program,
        Err(error) => return error,
    };
    let libraries = root.join("usr/lib/x86_64-linux-gnu");
    let mut search_path = OsString::from(&libraries);
    if let Some(inherited) = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty()) {
        search_path.extend([OsStr::new(":"), &inherited]);
    }
    let mut arguments = env::args_os();
    Command::new(libraries.join("ld-linux-x86-64.so.2"))
        .arg("--library-path")
        .arg(search_path)
        .arg("--argv0")
        .arg(arguments.next().unwrap_or_default())
        .arg(program)
        .args(arguments)
        .exec()
}

/// Keeps `current_exe()` naming the program rather than the loader.
#[no_mangle]
unsafe extern "C" fn readlink(path: *const c_char, buffer: *mut c_char, size: usize) -> isize {
    match PROGRAM.get() {
        Some(program) if OsStr::from_bytes(CStr::from_ptr(path).to_bytes()) == "/proc/self/exe" => {
            let length = program.count_bytes().min(size);
            buffer.copy_from(program.as_ptr(), length);
            length as isize
        }
        _ => libc::syscall(libc::SYS_readlink, path, buffer, size) as isize,
    }
}
