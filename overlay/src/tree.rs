//! A folder's files, held in memory.

use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::Path;

/// File contents by relative path, with `/` as the separator on every system.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree(pub(crate) BTreeMap<String, Vec<u8>>);

impl Tree {
    /// Reads a `.crate` archive, without its `NAME-VERSION/` folder.
    pub(crate) fn unpack(archive: &[u8]) -> Result<Self> {
        let mut files = BTreeMap::new();
        for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
            let mut entry = entry?;
            let path = String::from_utf8(entry.path_bytes().into_owned())?;
            let is_file = entry.header().entry_type().is_file();
            if let Some((_, path)) = path.split_once('/').filter(|_| is_file) {
                let mut bytes = Vec::new();
                entry.read_to_end(&mut bytes)?;
                files.insert(path.to_owned(), bytes);
            }
        }
        Ok(Self(files))
    }

    /// Reads a folder, less cargo's `target` in it. A missing folder is empty.
    pub fn read(root: &Path) -> Result<Self> {
        let mut tree = Self::default();
        if root.exists() {
            let read = tree.read_under(root, "");
            read.with_context(|| format!("cannot read {}", root.display()))?;
        }
        Ok(tree)
    }

    fn read_under(&mut self, folder: &Path, prefix: &str) -> Result<()> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
            if !entry.path().is_dir() {
                self.0.insert(name, fs::read(entry.path())?);
            } else if name != "target" {
                self.read_under(&entry.path(), &format!("{name}/"))?;
            }
        }
        Ok(())
    }

    /// Leaves files that are already right untouched, so that nvcc and cargo do not redo them.
    pub fn write(&self, root: &Path) -> Result<()> {
        for (name, bytes) in &self.0 {
            let path = root.join(name);
            if fs::read(&path).is_ok_and(|present| present == *bytes) {
                continue;
            }
            fs::create_dir_all(path.parent().unwrap_or(root))
                .and_then(|()| fs::write(&path, bytes))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(path, bytes)| (&**path, &**bytes))
    }

    pub fn get(&self, path: &str) -> Option<&[u8]> {
        self.0.get(path).map(Vec::as_slice)
    }

    pub fn text(&self, path: &str) -> Result<&str> {
        let bytes = self.0.get(path);
        let bytes = bytes.with_context(|| format!("the upstream crate has no file {path}"))?;
        std::str::from_utf8(bytes).with_context(|| format!("{path} is not text"))
    }

    pub fn set(&mut self, path: &str, content: impl Into<Vec<u8>>) {
        self.0.insert(path.to_owned(), content.into());
    }

    pub fn remove(&mut self, path: &str) -> Option<Vec<u8>> {
        self.0.remove(path)
    }

    pub(crate) fn digest(&self) -> String {
        let mut hash = Sha256::new();
        for (path, bytes) in &self.0 {
            hash.update(format!("{path}\0{}\0", bytes.len()));
            hash.update(bytes);
        }
        format!("{:x}", hash.finalize())
    }
}
