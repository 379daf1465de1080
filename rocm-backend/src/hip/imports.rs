//! Gives libraries that are already loaded another function in place of one that they import.

use libc::{dl_phdr_info, Elf64_Rela, Elf64_Sym, PROT_READ, PROT_WRITE, PT_DYNAMIC, PT_GNU_RELRO};
use std::ffi::{c_char, c_int, c_void, CStr, CString};
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// `files` are how the libraries' file names start. Those libraries are never unloaded afterwards.
///
/// # Safety
/// `replacement` has the function's type. No other thread is in this function.
pub unsafe fn replace(files: &[&str], function: &CStr, replacement: *const ()) {
    unsafe extern "C" fn add(library: *mut dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        let path = CStr::from_ptr((*library).dlpi_name).into();
        (*all.cast::<Vec<Loaded>>()).push(Loaded(*library, path));
        0
    }

    let mut all = Vec::<Loaded>::new();
    libc::dl_iterate_phdr(Some(add), (&raw mut all).cast());
    for library in all.iter().filter(|it| it.is_any(files) && it.pin()) {
        if let Some(entry) = library.got_entry(function) {
            library.write(entry, replacement as usize);
        }
    }
}

/// An ELF file as the dynamic linker has mapped it, and its path.
struct Loaded(dl_phdr_info, CString);

impl Loaded {
    fn is_any(&self, files: &[&str]) -> bool {
        let path = self.1.to_string_lossy();
        let name = path.rsplit('/').next().unwrap_or_default();
        files.iter().any(|start| name.starts_with(start))
    }

    /// False if it has been unloaded meanwhile.
    unsafe fn pin(&self) -> bool {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        !libc::dlopen(self.1.as_ptr(), flags).is_null()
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

    /// The address of the word through which it calls a function.
    unsafe fn got_entry(&self, function: &CStr) -> Option<usize> {
        const DT_PLTRELSZ: u64 = 2;
        const DT_STRTAB: u64 = 5;
        const DT_SYMTAB: u64 = 6;
        const DT_RELA: u64 = 7;
        const DT_RELASZ: u64 = 8;
        const DT_JMPREL: u64 = 23;
        let symbols = self.table::<Elf64_Sym>(DT_SYMTAB)?;
        let names = self.table::<c_char>(DT_STRTAB)?;
        let relocations = |(table, bytes)| {
            let count = self.dynamic(bytes)? as usize / size_of::<Elf64_Rela>();
            Some(slice::from_raw_parts(
                self.table::<Elf64_Rela>(table)?,
                count,
            ))
        };
        let is_wanted = |relocation: &&Elf64_Rela| match (relocation.r_info >> 32) as usize {
            0 => false,
            at => CStr::from_ptr(names.add((*symbols.add(at)).st_name as usize)) == function,
        };
        let tables = [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)];
        let mut all = tables.into_iter().filter_map(relocations).flatten();
        Some((self.0.dlpi_addr + all.find(is_wanted)?.r_offset) as usize)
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
