//! The bundle's folder: compressed files, and the script that unpacks and runs them.

use crate::paths::checkout;
use crate::process::execute;
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    /// Changes with every edit, so it is compressed quickly.
    Program,
    LastingProgram,
    Data,
}

pub struct Folder {
    /// Takes the last bundle's place once it is whole.
    draft: PathBuf,
    bytes: u64,
}

impl Folder {
    pub fn create(capability: u32) -> Result<Self> {
        let draft = checkout().join("target/nvidia/draft");
        remove_if_present(&draft)?;
        fs::create_dir_all(&draft)?;
        fs::copy(checkout().join("testbed/nvidia/run"), draft.join("run"))?;
        let mut folder = Self { draft, bytes: 0 };
        // The backend calls rocBLAS only for targets that this folder has a file for.
        let library = format!("lib/rocblas/library/TensileLibrary_lazy_sm_{capability}.dat");
        folder.add(&library, Path::new("/dev/null"), Content::Data)?;
        Ok(folder)
    }

    pub fn add(&mut self, name: &str, source: &Path, content: Content) -> Result<()> {
        let packed = pack(name, source, content)
            .with_context(|| format!("cannot pack {}", source.display()))?;
        let place = self.draft.join(format!("{name}.xz"));
        fs::create_dir_all(place.parent().unwrap_or(&self.draft))?;
        let bytes = fs::copy(packed, place)?;
        println!("{:8.1} MiB  {name}", mebibytes(bytes));
        self.bytes += bytes;
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        let bundle = checkout().join("target/bundle");
        remove_if_present(&bundle)?;
        fs::rename(self.draft, &bundle)?;
        println!("{:8.1} MiB  in {}", mebibytes(self.bytes), bundle.display());
        Ok(())
    }
}

/// Strips and compresses a file, unless it is unchanged since the last time.
fn pack(name: &str, source: &Path, content: Content) -> Result<PathBuf> {
    let cache = checkout().join("target/nvidia/packed").join(name);
    fs::create_dir_all(&cache)?;
    let (packed, stamp_file) = (cache.join("xz"), cache.join("stamp"));
    let metadata = source.metadata()?;
    let stamp = format!(
        "{:?}",
        (source.canonicalize()?, metadata.modified()?, metadata.len())
    );
    if fs::read_to_string(&stamp_file).is_ok_and(|last| last == stamp) {
        return Ok(packed);
    }
    fs::write(&stamp_file, "")?;

    let mut input = source.to_owned();
    if content != Content::Data {
        input = cache.join("stripped");
        execute(Command::new("strip").arg(source).arg("-o").arg(&input))?;
    }
    let level = if content == Content::Program {
        "-1"
    } else {
        "-6"
    };
    execute(
        Command::new("xz")
            .args([level, "--threads=0"])
            .stdin(File::open(input)?)
            .stdout(File::create(&packed)?),
    )?;
    fs::write(stamp_file, stamp)?;
    Ok(packed)
}

fn remove_if_present(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
