//! The published crates that we overlay, and where their archives are found.

use crate::Tree;
use anyhow::{bail, ensure, Context, Result};
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

pub const VERSION: &str = "0.11.1";
const OFFLINE_FOLDER: &str = "CANDLE_UPSTREAM_DIR";

/// A published crate, pinned by the checksum of its archive.
#[derive(Clone, Copy, Debug)]
pub struct Upstream<'a> {
    pub name: &'a str,
    pub sha256: &'a str,
}

pub const CRATES: [Upstream; 8] = [
    Upstream {
        name: "candle-core",
        sha256: "d11c8be87cfbaef9ebb62fb3f850d1fc8e00cc1d11d393fdbe55a4d5c2cdb325",
    },
    Upstream {
        name: "candle-nn",
        sha256: "437fabe77547c2447c7bdf3cc946e19db29a2832440176b419f77c80b0a9a05e",
    },
    Upstream {
        name: "candle-transformers",
        sha256: "2b1e1abeac23d7df4f94e8a3852b3dbb661d332e37c3bef479507bac867187b2",
    },
    Upstream {
        name: "candle-kernels",
        sha256: "8dc057aec95c3b1a0e595227cd039c1436da596f79ccc9e025ba17d070315851",
    },
    Upstream {
        name: "candle-flash-attn",
        sha256: "e8f233a5d78ac84fac2b097330faae4a26eae4c4009c54fdb0ec8b7b3c23a15b",
    },
    Upstream {
        name: "candle-examples",
        sha256: "770f56f5278983b99d6e5ad6354dc9b1834a9406fc2bc4755a6a69081ac8c165",
    },
    Upstream {
        name: "candle-onnx",
        sha256: "a12c905eb1eca7b691eda5c4e1e4e318f91c877d5f1a39509603bdd2435e795d",
    },
    Upstream {
        name: "candle-pyo3",
        sha256: "6651fc7dac04d0f7b777c6d10654392047e350f76747b9347e488be9b685d85b",
    },
];

/// The places that may already hold an archive, in the order in which they are searched.
pub(crate) struct Folders {
    pub offline: Option<PathBuf>,
    pub cargo_home: Option<PathBuf>,
}

impl Folders {
    fn from_env() -> Self {
        Self {
            // A build script runs in its crate's folder, which is not where the user typed the path.
            offline: path_variable(OFFLINE_FOLDER).map(|path| user_folder().join(path)),
            cargo_home: path_variable("CARGO_HOME")
                .map(|path| user_folder().join(path))
                .or_else(|| Some(env::home_dir()?.join(".cargo"))),
        }
    }
}

impl Upstream<'_> {
    pub fn named(name: &str) -> Result<Upstream<'static>> {
        let names = CRATES.map(|upstream| upstream.name).join(", ");
        let found = CRATES.into_iter().find(|upstream| upstream.name == name);
        found.with_context(|| format!("`{name}` is not an overlay crate; those are {names}"))
    }

    /// The crate's files as published. Downloads the archive if no folder has it.
    pub fn sources(&self) -> Result<Tree> {
        Tree::unpack(&self.archive(&Folders::from_env(), || download(self.name, VERSION))?)
    }

    pub(crate) fn archive(
        &self,
        folders: &Folders,
        download: impl FnOnce() -> Result<()>,
    ) -> Result<Vec<u8>> {
        let file = format!("{}-{VERSION}.crate", self.name);
        let offline = folders.offline.as_ref().map(|folder| folder.join(&file));
        if let Some(path) = offline.filter(|path| path.exists()) {
            return self.read_verified(&path);
        }
        let copies = || cached_copies(folders.cargo_home.as_deref(), &file);
        let intact = || copies().iter().find_map(|p| self.read_verified(p).ok());
        if let Some(archive) = intact() {
            return Ok(archive);
        }
        let advice = || {
            format!(
                "cannot get {file}; to build without a registry, put that file in a folder and \
                 set {OFFLINE_FOLDER} to the folder"
            )
        };
        download().with_context(advice)?;
        match (intact(), copies().first()) {
            (Some(archive), _) => Ok(archive),
            (None, Some(damaged)) => self.read_verified(damaged),
            (None, None) => bail!("{} (cargo left no copy in its download cache)", advice()),
        }
    }

    fn read_verified(&self, path: &Path) -> Result<Vec<u8>> {
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let found = format!("{:x}", Sha256::digest(&bytes));
        ensure!(
            found == self.sha256,
            "{} has the SHA-256 {found}, but the published crate has {}; delete or replace the file",
            path.display(),
            self.sha256
        );
        Ok(bytes)
    }
}

/// Any release of a crate. Nothing pins it, so it is as trustworthy as cargo's cache.
pub struct Release {
    pub sha256: String,
    pub sources: Tree,
}

impl Release {
    pub fn get(name: &str, version: &str) -> Result<Self> {
        let folders = Folders::from_env();
        let file = format!("{name}-{version}.crate");
        let find = || {
            let offline = folders.offline.iter().map(|folder| folder.join(&file));
            let cached = cached_copies(folders.cargo_home.as_deref(), &file);
            offline.chain(cached).find(|path| path.exists())
        };
        if find().is_none() {
            download(name, version)?;
        }
        let path = find().with_context(|| format!("cargo left no {file} in its download cache"))?;
        let unreadable = || format!("cannot read {}", path.display());
        let archive = fs::read(&path).with_context(unreadable)?;
        Ok(Self {
            sha256: format!("{:x}", Sha256::digest(&archive)),
            sources: Tree::unpack(&archive).with_context(unreadable)?,
        })
    }
}

/// An ordinary dependency on upstream would be patched into a cycle, so ask cargo directly.
fn download(name: &str, version: &str) -> Result<()> {
    let package = format!("{name}@{version}");
    let output = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
        .args(["info", "--registry", "crates-io", &package])
        // The user's folder decides which `.cargo/config.toml`, and so which mirror, applies.
        .current_dir(user_folder())
        .output()
        .context("cannot start cargo")?;
    ensure!(
        output.status.success(),
        "`cargo info {package}` failed:\n{}",
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    Ok(())
}

/// Cargo keeps one cache folder for each registry or mirror.
fn cached_copies(cargo_home: Option<&Path>, file: &str) -> Vec<PathBuf> {
    let registries = cargo_home.and_then(|home| fs::read_dir(home.join("registry/cache")).ok());
    let registries = registries.into_iter().flatten().flatten();
    let paths = registries.map(|registry| registry.path().join(file));
    paths.filter(|path| path.exists()).collect()
}

fn user_folder() -> PathBuf {
    let folder = path_variable("PWD").filter(|folder| folder.is_dir());
    folder.unwrap_or_else(|| ".".into())
}

fn path_variable(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).filter(|value| !value.is_empty());
    value.map(PathBuf::from)
}
