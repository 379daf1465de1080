//! A run's folder. The checkpoint is one file, and is written first. So a kill at any moment leaves
//! a whole one, from which the adapter's files can be written again.

use crate::adapter::{CONFIG, WEIGHTS};
use crate::checkpoint::Checkpoint;
use crate::fingerprint;
use anyhow::{bail, ensure, Context, Result};
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

const CHECKPOINT: &str = "training_state.safetensors";
/// One name serves, since the folder is locked. So kills leave at most one of these behind.
const DRAFT: &str = ".candle-rocm-draft";

pub struct Output {
    pub path: PathBuf,
    /// Locked for as long as the process lives.
    folder: File,
    is_new: bool,
}

impl Output {
    /// Locks the folder, and gives its checkpoint.
    pub fn open(path: &Path) -> Result<(Self, Option<Checkpoint>)> {
        let open = || {
            let is_new = !path.exists();
            fs::create_dir_all(path).context("cannot make it a folder")?;
            let folder = File::open(path)?;
            match folder.try_lock() {
                Err(TryLockError::WouldBlock) => bail!("another run is using it"),
                locked => locked.context("cannot lock it")?,
            }
            let output = Self {
                path: path.to_owned(),
                folder,
                is_new,
            };
            let checkpoint = output
                .read(CHECKPOINT)?
                .map(|bytes| Checkpoint::parse(&bytes));
            let checkpoint = checkpoint.transpose().context(CHECKPOINT)?;
            match &checkpoint {
                Some(checkpoint) => drop(output.own_adapter(&checkpoint.progress.exports)?),
                None => output.check_unused()?,
            }
            // Better now than after an hour of training.
            output.draft().context("cannot write in it")?;
            fs::remove_file(path.join(DRAFT))?;
            Ok((output, checkpoint))
        };
        open().with_context(|| format!("cannot train into {}", path.display()))
    }

    fn check_unused(&self) -> Result<()> {
        for name in [WEIGHTS, CONFIG, "adapter_model.bin"] {
            ensure!(
                !self.has(name),
                "it has {name}, and no {CHECKPOINT} to resume from. Name another --output"
            );
        }
        Ok(())
    }

    /// The fingerprint of the adapter's file, if there is one. It must be among `exports`.
    pub fn own_adapter(&self, exports: &[String]) -> Result<Option<String>> {
        let found = self
            .read(WEIGHTS)?
            .map(|bytes| fingerprint::of_bytes(&bytes));
        ensure!(
            found.as_ref().is_none_or(|found| exports.contains(found)),
            "its {WEIGHTS} is not the one that this run wrote. Move that away to resume"
        );
        Ok(found)
    }

    pub fn save(&self, checkpoint: &Checkpoint) -> Result<()> {
        self.replace(CHECKPOINT, &checkpoint.serialize()?)
    }

    pub fn export(&self, config: &str, weights: &[u8]) -> Result<()> {
        self.replace(WEIGHTS, weights)?;
        // It never changes in a run, and the user may have put another name of the model in it.
        if !self.has(CONFIG) {
            self.replace(CONFIG, config.as_bytes())?;
        }
        Ok(())
    }

    fn has(&self, name: &str) -> bool {
        self.path.join(name).symlink_metadata().is_ok()
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let bytes = self.has(name).then(|| fs::read(self.path.join(name)));
        bytes
            .transpose()
            .with_context(|| format!("cannot read {name}"))
    }

    fn draft(&self) -> io::Result<File> {
        let path = self.path.join(DRAFT);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => File::create_new(path),
        }
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.path.join(name);
        let write = || {
            let mut draft = self.draft()?;
            draft.write_all(bytes)?;
            draft.sync_all()?;
            fs::rename(self.path.join(DRAFT), &path)?;
            self.folder.sync_all()
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.path.join(DRAFT));
        if self.is_new {
            // This fails unless it is empty.
            let _ = fs::remove_dir(&self.path);
        }
    }
}
