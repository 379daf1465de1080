//! Code objects on disk, by content, for the build and for run-time compilation alike.
//! The cache is disposable: whatever goes wrong with it only costs a compilation.

use sha2::{Digest, Sha256};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, fs, process};

/// What every compiler is given. Without contraction, each op rounds as the CPU's does, and
/// alike on every target; kernels ask for a fused multiply-add where they want one.
pub const COMPILER_FLAGS: [&str; 3] = ["-O3", "-std=c++17", "-ffp-contract=off"];

/// The place of one code object.
pub struct Entry(Option<PathBuf>);

impl Entry {
    /// `compiler` is anything that tells one compiler's output from another's.
    pub fn new(compiler: &str, target: &str, source: &str) -> Self {
        let mut hash = Sha256::new();
        for part in [compiler, target, source].iter().chain(&COMPILER_FLAGS) {
            hash.update(part);
            hash.update([0]);
        }
        let name: String = hash
            .finalize()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        Self(folder().map(|folder| folder.join(name)))
    }

    /// The file is the code's SHA-256 and then the code, so that damage reads as a miss.
    pub fn read(&self) -> Option<Vec<u8>> {
        let file = fs::read(self.0.as_ref()?).ok()?;
        let (checksum, code) = file.split_at_checked(Sha256::output_size())?;
        (Sha256::digest(code)[..] == *checksum).then(|| code.to_vec())
    }

    pub fn write(&self, code: &[u8]) {
        static WRITES: AtomicU64 = AtomicU64::new(0);
        let Some(path) = &self.0 else { return };
        let write = WRITES.fetch_add(1, Ordering::Relaxed);
        let draft = path.with_extension(format!("{}-{write}", process::id()));
        let stored = (path.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| fs::write(&draft, [&Sha256::digest(code)[..], code].concat()))
            .and_then(|()| fs::rename(&draft, path));
        if stored.is_err() {
            let _ = fs::remove_file(draft);
        }
    }
}

fn folder() -> Option<PathBuf> {
    let variable = |name| {
        env::var_os(name)
            .filter(|v| !v.is_empty())
            .map(PathBuf::from)
    };
    variable("CANDLE_ROCM_CACHE_DIR").or_else(|| {
        let caches = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        Some(caches?.join("candle-rocm/kernels"))
    })
}
