//! Finds ROCm's libraries. Only versioned names are tried: minimal installs have no others, and
//! they say which ABI a file has.

use crate::error::{Error, Result};
use libloading::Library;
use std::cmp::Reverse;
use std::ffi::{c_void, CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// pip's packages are `_rocm_sdk_core`, and `_rocm_sdk_libraries` with perhaps a GPU family.
const WHEEL: &str = "_rocm_sdk_";

/// The folders to look in, best first. The empty one leaves the search to the system's loader.
pub fn library_folders() -> Vec<PathBuf> {
    if let Some(root) = path_variable("ROCM_PATH") {
        return folders_under(&root);
    }
    let usual = [PathBuf::from("/opt/rocm")].into_iter();
    let roots = usual.chain(releases("/opt".as_ref(), "rocm-"));
    let roots = roots.chain(python_prefixes());
    let folders = roots.flat_map(|root| folders_under(&root));
    let present = folders.filter(|folder| folder.is_dir() || folder == Path::new("/opt/rocm/lib"));
    [PathBuf::new()].into_iter().chain(present).collect()
}

fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
}

/// Where pip or conda may have put ROCm: the active environment, or one whose command is on `PATH`.
fn python_prefixes() -> impl Iterator<Item = PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = prefix_with_command(&path);
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].map(path_variable);
    active.into_iter().chain([on_path]).flatten()
}

/// A relative folder does not count: whoever can write to the current one would choose our library.
fn prefix_with_command(path: &OsStr) -> Option<PathBuf> {
    let mut folders = env::split_paths(path).filter(|bin| bin.is_absolute());
    let bin = folders.find(|bin| bin.join("rocm-sdk").exists())?;
    bin.parent().map(Path::to_owned)
}

/// A root is a ROCm install, a Python environment, its `site-packages`, or a ROCm package there.
fn folders_under(root: &Path) -> Vec<PathBuf> {
    let debian = format!("lib/{}-linux-gnu", env::consts::ARCH);
    let own = ["lib", "lib64", &debian].map(|folder| root.join(folder));
    let pythons = releases(&own[0], "python").into_iter();
    let mut sites: Vec<_> = pythons
        .flat_map(|python| ["site-packages", "dist-packages"].map(|site| python.join(site)))
        .chain([root.to_owned()])
        .collect();
    if root
        .file_name()
        .is_some_and(|name| name.as_bytes().starts_with(WHEEL.as_bytes()))
    {
        sites.extend(root.parent().map(Path::to_owned));
    }
    let mut wheels = Vec::from_iter(sites.iter().flat_map(|site| releases(site, WHEEL)));
    // That one copies the others once, and lacks the kernels of a GPU that was added later.
    wheels.sort_by_key(|wheel| wheel.ends_with("_rocm_sdk_devel"));
    // From ROCm 7.14 on, a root holds a `core-VERSION` folder for each release.
    let parts = releases(root, "core-").into_iter().chain(wheels);
    own.into_iter()
        .chain(parts.map(|part| part.join("lib")))
        .collect()
}

/// The entries of `folder` that are `prefix` and a version, the newest first, and then by name.
fn releases(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found: Vec<(Reverse<Vec<u32>>, PathBuf)> = entries
        .filter_map(|entry| {
            let name = entry.file_name();
            let numbers = name.to_str()?.strip_prefix(prefix)?.split('.');
            let version = numbers.map_while(|number| number.parse().ok());
            Some((Reverse(version.collect()), entry.path()))
        })
        .collect();
    found.sort();
    found.into_iter().map(|(_, path)| path).collect()
}

pub type Bind<Api> = unsafe fn(Library) -> std::result::Result<Api, libloading::Error>;

/// Opens the first of `files` in the first of `folders` that has one, and binds its functions.
pub fn load<Api>(
    library: &'static str,
    folders: &[PathBuf],
    files: &[&str],
    bind: Bind<Api>,
) -> Result<Api> {
    let mut broken = None;
    for path in folders
        .iter()
        .flat_map(|folder| files.iter().map(|file| folder.join(file)))
    {
        // SAFETY: ROCm's libraries may be loaded at any time, and these names have the ABI that
        // the bindings describe.
        match unsafe { Library::new(&path).and_then(|library| bind(library)) } {
            Ok(api) => return Ok(api),
            Err(error) if is_there(&path, &error) => broken = broken.or(Some(error.to_string())),
            Err(_) => {}
        }
    }
    let reason = broken.unwrap_or_else(|| {
        let name = |folder: &PathBuf| match folder.as_os_str().is_empty() {
            true => "the library path".into(),
            false => folder.display().to_string(),
        };
        let places: Vec<_> = folders.iter().map(name).collect();
        format!("no {} in {}", files.join(" or "), places.join(", "))
    });
    Err(Error::Library { library, reason })
}

/// The system's loader repeats a bare name only if it found no such file. Otherwise its message
/// starts with the file's path, or with the name of a missing library that the file needs.
fn is_there(path: &Path, error: &libloading::Error) -> bool {
    match path.parent() == Some(Path::new("")) {
        true => !(error.to_string()).starts_with(&format!("{}: ", path.display())),
        false => path.exists(),
    }
}

/// The loaded library that holds `function`.
pub fn file_of(function: *const c_void) -> Option<PathBuf> {
    // SAFETY: `dladdr` takes any address, and on success gives the name of a loaded file.
    let file = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(function, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))?
    };
    Some(OsStr::from_bytes(file.to_bytes()).into())
}

/// The library from which `file`, which is loaded, or one that it needs, has `function`.
pub fn provider(file: &Path, function: &CStr) -> Option<PathBuf> {
    // SAFETY: the library is already running, and the symbol is only used as an address.
    unsafe {
        let library = Library::new(file).ok()?;
        file_of(*library.get(function.to_bytes_with_nul()).ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_ordered_by_number() {
        let root = tempfile::tempdir().unwrap();
        for release in ["core-7.14", "core-10.0", "core-7.9", "share"] {
            fs::create_dir(root.path().join(release)).unwrap();
        }
        let expected = ["core-10.0/lib", "core-7.14/lib", "core-7.9/lib"];
        assert_eq!(
            folders_under(root.path())[3..],
            expected.map(|folder| root.path().join(folder))
        );
    }

    #[test]
    fn a_missing_library_and_a_broken_one_read_differently() {
        let folder = tempfile::tempdir().unwrap();
        let attempt = || load("HIP", &[folder.path().into()], &["libx.so.6"], Ok).unwrap_err();
        assert!(attempt().to_string().contains("no libx.so.6 in /"));
        fs::write(folder.path().join("libx.so.6"), "not a library").unwrap();
        assert!(
            attempt().to_string().contains("libx.so.6: file too short"),
            "{}",
            attempt()
        );
    }

    #[test]
    fn pips_packages_are_found_from_any_of_their_roots() {
        let environment = tempfile::tempdir().unwrap();
        let site = environment.path().join("lib/python3.12/site-packages");
        let wanted =
            ["_rocm_sdk_core/lib", "_rocm_sdk_libraries_family/lib"].map(|lib| site.join(lib));
        wanted.iter().try_for_each(fs::create_dir_all).unwrap();
        let stale = site.join("_rocm_sdk_devel/lib");
        fs::create_dir_all(&stale).unwrap();
        for root in [environment.path(), &site, &site.join("_rocm_sdk_core")] {
            let folders = folders_under(root);
            assert!(
                wanted.iter().all(|lib| folders.contains(lib)) && folders.last() == Some(&stale),
                "{folders:?}"
            );
        }
    }
}
