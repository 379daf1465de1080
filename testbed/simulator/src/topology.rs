//! What RCCL reads in `/sys` about the GPUs: the kernel driver's nodes, and the PCI tree.
//!
//! The files are written beside the ROCm root, and the C library's calls that RCCL makes for those
//! paths are sent there. Each GPU has a root port of its own on the first NUMA node.

use crate::config::CONFIG;
use crate::die;
use std::ffi::{c_char, c_int, c_void, CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};
use std::{env, fs, io};

const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";
const BUSES: &str = "/sys/class/pci_bus/";
const AMD: u32 = 0x1002;

/// The bus, device and function in 16 bits, as the driver and HSA give them.
pub fn pci_address(gpu: usize) -> u32 {
    (gpu as u32 + 2) << 8
}

fn write(folder: &Path, files: &[(&str, &str)]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    (files.iter()).try_for_each(|(name, text)| fs::write(folder.join(name), format!("{text}\n")))
}

fn lay_out(root: &Path) -> io::Result<()> {
    let (nodes, buses) = (root.join(&NODES[1..]), root.join(&BUSES[1..]));
    let cpu = [("gpu_id", "0"), ("properties", "vendor_id 0")];
    write(&nodes.join("0"), &cpu)?;
    fs::create_dir_all(&buses)?;
    for (gpu, target) in CONFIG.gpus.iter().enumerate() {
        let (address, node) = (pci_address(gpu), nodes.join((gpu + 1).to_string()));
        let properties =
            format!("vendor_id {AMD}\ndomain 0\nlocation_id {address}\nunique_id {address}");
        let id = address.to_string();
        write(&node, &[("gpu_id", &id), ("properties", &properties)])?;
        // The only link is the one to the CPU, over PCIe.
        let link = "type 2\nnode_to 0\nweight 20\nmin_bandwidth 312\nmax_bandwidth 32000";
        write(&node.join("io_links/0"), &[("properties", link)])?;

        let bus = format!("0000:{:02x}", address >> 8);
        let port = format!("devices/pci0000:00/0000:00:{:02x}.0", address >> 8);
        let (vendor, product) = (format!("{AMD:#06x}"), format!("{:#06x}", target.pci_id));
        let speed = [
            ("max_link_speed", "16.0 GT/s PCIe"),
            ("max_link_width", "16"),
        ];
        let identity = [
            ("class", "0x030000"),
            ("vendor", &vendor),
            ("device", &product),
            ("subsystem_vendor", &vendor),
            ("subsystem_device", &product),
            ("numa_node", "0"),
        ];
        let folder = root.join("sys").join(&port);
        write(&folder, &speed)?;
        let files = [&speed[..], &identity].concat();
        write(&folder.join(format!("{bus}:00.0")), &files)?;
        fs::create_dir_all(folder.join("pci_bus").join(&bus))?;
        symlink(format!("../../{port}/pci_bus/{bus}"), buses.join(bus))?;
    }
    Ok(())
}

/// Processes with the same GPUs share it, so it appears whole or not at all.
static TREE: LazyLock<PathBuf> = LazyLock::new(|| {
    let rocm = PathBuf::from(env::var_os("CANDLE_SIM_ROOT").unwrap_or_default());
    let names = Vec::from_iter(CONFIG.gpus.iter().map(|target| target.name));
    let tree = rocm.with_file_name("topology").join(names.join(","));
    if !tree.exists() {
        let draft = tree.with_extension(std::process::id().to_string());
        let made = lay_out(&draft).and_then(|()| fs::rename(&draft, &tree));
        let _ = fs::remove_dir_all(&draft);
        if let Some(error) = made.err().filter(|_| !tree.exists()) {
            die(format!("cannot write {}: {error}", tree.display()));
        }
    }
    tree
});

/// `None` for a path that stays as it is. Other programs must see the host's own devices.
unsafe fn simulated(path: *const c_char) -> Option<CString> {
    let path = CStr::from_ptr(path.as_ref()?).to_bytes();
    let is_ours = [NODES, BUSES].map(|start| path.starts_with(start.as_bytes()));
    (is_ours.contains(&true) && has_rccl())
        .then(|| CString::new([TREE.as_os_str().as_bytes(), path].concat()).ok())?
}

fn has_rccl() -> bool {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
    // SAFETY: the name is a C string, and nothing is loaded.
    unsafe { !libc::dlopen(c"librccl.so.1".as_ptr(), flags).is_null() }
}

macro_rules! redirect {
    ($($name:ident($($argument:ident: $type:ty),*) -> $returned:ty;)*) => {$(
        #[no_mangle]
        unsafe extern "C" fn $name(path: *const c_char $(, $argument: $type)*) -> $returned {
            type Real = unsafe extern "C" fn(*const c_char $(, $type)*) -> $returned;
            static REAL: OnceLock<Real> = OnceLock::new();
            let real = REAL.get_or_init(|| {
                let name = concat!(stringify!($name), "\0").as_ptr().cast();
                std::mem::transmute::<*mut c_void, Real>(libc::dlsym(libc::RTLD_NEXT, name))
            });
            let simulated = simulated(path);
            real(simulated.as_deref().map_or(path, CStr::as_ptr) $(, $argument)*)
        }
    )*};
}

redirect! {
    opendir() -> *mut c_void;
    stat(status: *mut c_void) -> c_int;
    fopen(mode: *const c_char) -> *mut c_void;
    fopen64(mode: *const c_char) -> *mut c_void;
    realpath(resolved: *mut c_char) -> *mut c_char;
}

// RCCL asks ROCm's management library for a firmware version. That would read much more of `/sys`.

#[no_mangle]
extern "C" fn rsmi_init(_flags: u64) -> u32 {
    0
}

#[no_mangle]
extern "C" fn rsmi_dev_firmware_version_get(_gpu: u32, _block: u32, version: &mut u64) -> u32 {
    // On gfx942 it refuses an old one, unless `HSA_NO_SCRATCH_RECLAIM` is set.
    *version = 1000;
    0
}
