//! Where the checkout and the testbeds' downloads are.

use anyhow::{Context, Result};
use std::env;
use std::path::{Path, PathBuf};

pub fn checkout() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

pub fn target_folder() -> Result<PathBuf> {
    match env::var_os("CARGO_TARGET_DIR") {
        Some(folder) => Ok(std::path::absolute(folder)?),
        None => Ok(checkout().join("target")),
    }
}

/// Holds gigabytes that every checkout can share, so it lies outside them.
pub fn testbed_cache() -> Result<PathBuf> {
    let folder = |name| {
        env::var_os(name)
            .filter(|v| !v.is_empty())
            .map(PathBuf::from)
    };
    folder("CANDLE_ROCM_TESTBED")
        .or_else(|| Some(folder("XDG_CACHE_HOME")?.join("candle-rocm")))
        .or_else(|| Some(folder("HOME")?.join(".cache/candle-rocm")))
        .context("no cache folder: set CANDLE_ROCM_TESTBED or HOME")
}
