//! A file that gets its name only when it is whole, and never in place of another.

use rustix::fs::{linkat, open, AtFlags, Mode, OFlags, CWD};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use tempfile::TempPath;

/// The umask takes its share of this.
const MODE: u32 = 0o666;

pub struct NewFile {
    pub file: File,
    path: PathBuf,
    /// `None` for a file with no name, which goes with the process however that ends.
    draft: Option<TempPath>,
}

impl NewFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        let path = path::absolute(path)?;
        if path.symlink_metadata().is_ok() {
            return Err(exists_already());
        }
        let folder = path.parent().unwrap_or(&path);
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let (file, draft) = match open(folder, flags, Mode::from_raw_mode(MODE)) {
            Ok(unnamed) => (unnamed.into(), None),
            // Network and Windows file systems have no unnamed files.
            Err(_) => named_draft(folder).map(|(file, draft)| (file, Some(draft)))?,
        };
        Ok(Self { file, path, draft })
    }

    pub fn finish(self) -> io::Result<()> {
        self.file.sync_all()?;
        let named = match self.draft {
            Some(draft) => draft.persist_noclobber(&self.path).map_err(Into::into),
            None => {
                let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
                linkat(CWD, own, CWD, &self.path, AtFlags::SYMLINK_FOLLOW).map_err(Into::into)
            }
        };
        named.map_err(|error: io::Error| match error.kind() {
            ErrorKind::AlreadyExists => exists_already(),
            _ => error,
        })
    }
}

fn exists_already() -> io::Error {
    io::Error::new(ErrorKind::AlreadyExists, "it exists already")
}

/// A hidden file that is removed when it is dropped, or when the process is told to stop.
fn named_draft(folder: &Path) -> io::Result<(File, TempPath)> {
    let mut builder = tempfile::Builder::new();
    let builder = builder.permissions(Permissions::from_mode(MODE));
    let (file, draft) = builder.tempfile_in(folder)?.into_parts();
    let fatal = [SIGHUP, SIGINT, SIGTERM]
        .into_iter()
        .filter(|&signal| !is_ignored(signal));
    let mut signals = signal_hook::iterator::Signals::new(fatal)?;
    let path = draft.to_owned();
    std::thread::spawn(move || {
        for signal in &mut signals {
            let _ = fs::remove_file(&path);
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    Ok((file, draft))
}

/// As `nohup` arranges.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: with no new action it only fills in the present one, and zeros are a valid action.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    #[test]
    fn either_kind_of_draft_gives_way_to_a_file_that_appeared_meanwhile() -> io::Result<()> {
        for is_named in [false, true] {
            let folder = tempfile::tempdir()?;
            let path = folder.path().join("model.gguf");
            let start = |text: &str| {
                let mut new = NewFile::create(&path)?;
                if is_named {
                    let (file, draft) = named_draft(folder.path())?;
                    (new.file, new.draft) = (file, Some(draft));
                }
                new.file.write_all(text.as_bytes()).map(|()| new)
            };
            let (slow, fast) = (start("slow")?, start("fast")?);
            assert!(!path.exists());
            fast.finish()?;
            assert_eq!(slow.finish().unwrap_err().kind(), ErrorKind::AlreadyExists);
            assert_eq!(fs::read_to_string(&path)?, "fast");
            assert_eq!(folder.path().read_dir()?.count(), 1);
        }
        Ok(())
    }
}
