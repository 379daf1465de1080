//! Code objects on disk, by content, for the build and for run-time compilation alike.
//! The cache is disposable: whatever goes wrong with it only costs a compilation.
//!
//! Its folder may be shared, and an entry is code that the GPU will run. So an entry counts only
//! if nobody but this user or root can have written it, and only under the name that it was given.

use sha2::{Digest, Sha256};
use std::env;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;

const ROOT: u32 = 0;

/// The place of one code object.
pub struct Entry {
    folder: Option<PathBuf>,
    key: String,
}

impl Entry {
    /// `compiler` is anything that tells one compiler's output from another's.
    pub fn new(compiler: &str, flags: &[String], source: &str) -> Self {
        let mut hash = Sha256::new();
        for part in [compiler, &flags.join("\0"), source] {
            hash.update(Sha256::digest(part));
        }
        Self {
            folder: folder(),
            key: format!("{:x}", hash.finalize()),
        }
    }

    /// Root's entries serve everyone, so that an image can ship them.
    pub fn read(&self) -> Option<Vec<u8>> {
        self.read_from(user()).or_else(|| self.read_from(ROOT))
    }

    pub fn write(&self, code: &[u8]) {
        let _ = self.try_write(code);
    }

    fn read_from(&self, owner: u32) -> Option<Vec<u8>> {
        let mut file = File::options()
            .read(true)
            // A link could lead to any file of this user's, and a pipe would never open.
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(self.folder.as_ref()?.join(self.name(owner)))
            .ok()?;
        let about = file.metadata().ok()?;
        if !about.is_file() || about.uid() != owner || about.mode() & 0o022 != 0 {
            return None;
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let (checksum, code) = bytes.split_at_checked(Sha256::output_size())?;
        (self.checksum(code) == checksum).then(|| code.to_vec())
    }

    fn try_write(&self, code: &[u8]) -> io::Result<()> {
        let folder = self.folder.as_ref().ok_or(io::ErrorKind::NotFound)?;
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o644))
            .tempfile_in(folder)?;
        draft.write_all(&self.checksum(code))?;
        draft.write_all(code)?;
        draft.persist(folder.join(self.name(user())))?;
        Ok(())
    }

    /// Users of one folder keep out of each other's way.
    fn name(&self, owner: u32) -> String {
        format!("{}-{owner}", self.key)
    }

    /// It starts the file, so that damage, or another entry's content, reads as a miss.
    fn checksum(&self, code: &[u8]) -> Vec<u8> {
        let hash = Sha256::new_with_prefix(&self.key);
        hash.chain_update(code).finalize().to_vec()
    }
}

fn user() -> u32 {
    // SAFETY: it takes nothing and cannot fail.
    unsafe { libc::geteuid() }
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
