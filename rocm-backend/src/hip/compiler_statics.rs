//! Keeps `exit` from destroying the compiler's statics while it works.
//!
//! LLVM makes some statics in the middle of a compilation, and registers a destructor for each.
//! Those are newer than our exit handler, so they would run before it could wait for the compiler.
//! No hook runs earlier than they do. So the compiler's libraries get a `__cxa_atexit` of ours,
//! which leaves such statics to the end of the process, and passes all others on.

use libc::{dl_phdr_info, Elf64_Rela, Elf64_Sym, PROT_READ, PROT_WRITE, PT_DYNAMIC, PT_GNU_RELRO};
use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void, CStr};
use std::ptr::null_mut;
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::Once;

const LIBRARIES: [&str; 5] = ["hiprtc", "amd_comgr", "LLVM", "clang-cpp", "lld"];

thread_local!(static IS_COMPILING: Cell<bool> = const { Cell::new(false) });

/// The statics that the compiler makes during `compile` are never destroyed.
pub fn leaked_during<T>(compile: impl FnOnce() -> T) -> T {
    static REDIRECT: Once = Once::new();
    // SAFETY: the callback has the type that the loader calls, and takes no data.
    REDIRECT.call_once(|| _ = unsafe { libc::dl_iterate_phdr(Some(redirect), null_mut()) });
    IS_COMPILING.set(true);
    let result = compile();
    IS_COMPILING.set(false);
    result
}

extern "C" {
    fn __cxa_atexit(destructor: *mut c_void, object: *mut c_void, library: *mut c_void) -> c_int;
}

unsafe extern "C" fn register(
    destructor: *mut c_void,
    object: *mut c_void,
    library: *mut c_void,
) -> c_int {
    match IS_COMPILING.get() {
        true => 0,
        false => __cxa_atexit(destructor, object, library),
    }
}

unsafe extern "C" fn redirect(library: *mut dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    let library = Loaded(&*library);
    if library.is_of_the_compiler() {
        for entry in library.imports(c"__cxa_atexit") {
            library.write(entry, register as *const () as usize);
        }
    }
    0
}

/// An ELF file as the dynamic linker has mapped it.
struct Loaded<'a>(&'a dl_phdr_info);

impl Loaded<'_> {
    unsafe fn is_of_the_compiler(&self) -> bool {
        let path = CStr::from_ptr(self.0.dlpi_name).to_string_lossy();
        let name = path
            .rsplit('/')
            .next()
            .and_then(|it| it.strip_prefix("lib"));
        name.is_some_and(|name| LIBRARIES.iter().any(|start| name.starts_with(start)))
    }

    /// Its start and its end.
    unsafe fn segment(&self, kind: u32) -> Option<[usize; 2]> {
        let headers = slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into());
        let header = headers.iter().find(|header| header.p_type == kind)?;
        Some([0, header.p_memsz].map(|at| (self.0.dlpi_addr + header.p_vaddr + at) as usize))
    }

    unsafe fn dynamic(&self, tag: u64) -> Option<u64> {
        let [start, end] = self.segment(PT_DYNAMIC)?;
        let entries = slice::from_raw_parts(start as *const [u64; 2], (end - start) / 16);
        let mut used = entries.iter().take_while(|entry| entry[0] != 0);
        used.find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// glibc has added the base to these, unless the dynamic segment is read-only.
    unsafe fn table<T>(&self, tag: u64) -> Option<*const T> {
        let (address, base) = (self.dynamic(tag)?, self.0.dlpi_addr);
        Some((address + if address < base { base } else { 0 }) as _)
    }

    /// The addresses of the GOT's entries for a function.
    unsafe fn imports(&self, function: &CStr) -> Vec<usize> {
        const DT_PLTRELSZ: u64 = 2;
        const DT_STRTAB: u64 = 5;
        const DT_SYMTAB: u64 = 6;
        const DT_RELA: u64 = 7;
        const DT_RELASZ: u64 = 8;
        const DT_JMPREL: u64 = 23;
        let (Some(symbols), Some(names)) = (
            self.table::<Elf64_Sym>(DT_SYMTAB),
            self.table::<c_char>(DT_STRTAB),
        ) else {
            return Vec::new();
        };
        let relocations = |(table, bytes)| {
            let count = self.dynamic(bytes)? as usize / size_of::<Elf64_Rela>();
            Some(slice::from_raw_parts(
                self.table::<Elf64_Rela>(table)?,
                count,
            ))
        };
        let name = |relocation: &Elf64_Rela| {
            let symbol = &*symbols.add((relocation.r_info >> 32) as usize);
            CStr::from_ptr(names.add(symbol.st_name as usize))
        };
        let tables = [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)];
        (tables.into_iter().filter_map(relocations).flatten())
            .filter(|relocation| name(relocation) == function)
            .map(|relocation| (self.0.dlpi_addr + relocation.r_offset) as usize)
            .collect()
    }

    /// An entry that the system keeps read-only stays as it is.
    unsafe fn write(&self, entry: usize, value: usize) {
        let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let page = |address: usize| address / page_bytes * page_bytes;
        let is_read_only = (self.segment(PT_GNU_RELRO))
            .is_some_and(|[start, end]| (page(start)..page(end)).contains(&entry));
        let allow =
            |access| !is_read_only || libc::mprotect(page(entry) as _, page_bytes, access) == 0;
        if allow(PROT_READ | PROT_WRITE) {
            AtomicUsize::from_ptr(entry as _).store(value, Relaxed);
            allow(PROT_READ);
        }
    }
}
