//! `make wheel`: upstream's Python package, built with `rocm`.

use crate::overlay::opened;
use crate::paths::{target_folder, testbed_cache};
use crate::process::{execute, with_gpu};
use crate::run::has_gpu;
use anyhow::{Context, Result};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

const MATURIN: &str = "maturin==1.17.3";

pub fn build() -> Result<PathBuf> {
    let (source, wheels) = (opened("candle-pyo3")?, target_folder()?.join("wheels"));
    let mut maturin = with_gpu(has_gpu()?, maturin()?)?;
    maturin
        .current_dir(source)
        .env("CARGO_TARGET_DIR", target_folder()?);
    let fresh = tempfile::tempdir()?;
    maturin.args([
        "build",
        "--release",
        "--features=rocm,onnx,pyo3/extension-module",
        "--out",
    ]);
    execute(maturin.arg(fresh.path()))?;
    let built = fs::read_dir(&fresh)?
        .next()
        .context("maturin wrote no wheel")??;
    fs::create_dir_all(&wheels)?;
    let wheel = wheels.join(built.file_name());
    fs::copy(built.path(), &wheel)?;
    Ok(wheel)
}

fn maturin() -> Result<PathBuf> {
    let folder = testbed_cache()?.join(MATURIN);
    let program = folder.join("bin/maturin");
    if !program.exists() {
        execute(Command::new("python3").args(["-m", "venv"]).arg(&folder))?;
        execute(Command::new(folder.join("bin/pip")).args(["install", "--quiet", MATURIN]))?;
    }
    Ok(program)
}
