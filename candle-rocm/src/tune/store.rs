//! The file that a tune ends in.

use anyhow::{bail, Context, Result};
use rocm_backend::{Arch, Tuning, TuningFile, Unfit};
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use tempfile::NamedTempFile;

pub struct Store {
    pub path: PathBuf,
    /// What it holds now, unless that is stale.
    pub former: Option<Tuning>,
}

impl Store {
    /// It fails now, and not after the timing, if the file could not be written or is something else.
    pub fn open(path: &Path, arch: &Arch) -> Result<Self> {
        let former = match path.exists().then(|| TuningFile::read(path, arch)) {
            None | Some(Err(Unfit::Stale(_))) => None,
            Some(Ok(tuning)) => Some(tuning),
            Some(Err(unfit)) => {
                bail!("{path:?} is not replaced, as {unfit}; remove it, or choose another --output")
            }
        };
        // A link stays one, as in a home folder whose settings are kept elsewhere.
        let path = path.canonicalize().or_else(|_| path::absolute(path))?;
        let store = Self { path, former };
        store.beside().with_context(|| store.complaint())?;
        Ok(store)
    }

    fn complaint(&self) -> String {
        format!("cannot write {:?}", self.path)
    }

    fn beside(&self) -> Result<NamedTempFile> {
        let folder = self.path.parent().context("it is not a file's name")?;
        fs::create_dir_all(folder)?;
        let as_any_file = Permissions::from_mode(0o666);
        Ok((tempfile::Builder::new().permissions(as_any_file)).tempfile_in(folder)?)
    }

    /// A reader finds the old file or the new one, whenever this process ends.
    pub fn write(&self, text: &str) -> Result<()> {
        let write = || {
            let mut file = self.beside()?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&self.path)?;
            anyhow::Ok(())
        };
        write().with_context(|| self.complaint())
    }
}
