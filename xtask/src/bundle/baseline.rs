//! The op benchmark on Candle's CUDA backend, built as a user of our crates would build it.

use super::nvcc::Toolkit;
use crate::paths::{checkout, testbed_cache};
use crate::process::{cargo, execute};
use anyhow::Result;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// Any change to these dependencies makes nvcc compile all of upstream's kernels again.
const MANIFEST: &str = r#"[package]
name = "cuda-baseline"
version = "0.1.0"
edition = "2021"

[dependencies]
anyhow = "1"
candle-core = "0.11"
candle-nn = "0.11"
candle-transformers = "0.11"
clap = { version = "4", features = ["derive"] }
serde = { version = "1", features = ["derive"] }
serde_json = "1"

[features]
cuda = ["candle-core/cuda", "candle-nn/cuda", "candle-transformers/cuda"]

[patch.crates-io]
candle-core = { path = "snapshot/candle-core" }
candle-flash-attn = { path = "snapshot/candle-flash-attn" }
candle-kernels = { path = "snapshot/candle-kernels" }
candle-nn = { path = "snapshot/candle-nn" }
candle-transformers = { path = "snapshot/candle-transformers" }

# As in the checkout.
[profile.release.package.candle-transformers]
opt-level = 1

[workspace]
exclude = ["snapshot"]

[[bin]]
name = "cuda-baseline"
"#;

pub fn build(toolkit: &Toolkit, capability: u32) -> Result<PathBuf> {
    let folder = testbed_cache()?.join("cuda-baseline");
    fs::create_dir_all(&folder)?;

    // Candle comes from a clone, so that of the checkout's files only the cases are watched.
    let snapshot = folder.join("snapshot");
    if !snapshot.exists() {
        execute(
            Command::new("git")
                .args(["clone", "--quiet"])
                .arg(checkout())
                .arg(&snapshot),
        )?;
    }
    // TOML's strings are escaped as JSON's are.
    let quoted = |path| serde_json::to_string(&checkout().join(path));
    let source = quoted("testbed/nvidia/bench/cuda_baseline.rs")?;
    // As a dependency, it would bring in the checkout's Candle beside the snapshot's.
    let models = quoted("synthetic-gguf/src/lib.rs")?;
    fs::write(
        folder.join("Cargo.toml"),
        format!("{MANIFEST}path = {source}\n\n[lib]\nname = \"synthetic_gguf\"\npath = {models}\n"),
    )?;

    let program = folder.join("target/release/cuda-baseline");
    if !program.exists() {
        eprintln!("Building Candle's CUDA backend, once; this takes about 20 CPU-minutes");
    }
    let mut cargo = cargo();
    toolkit.expose_to(&mut cargo, capability)?;
    execute(cargo.current_dir(&folder).args([
        "build",
        "--release",
        "--features=cuda",
        "--target-dir=target",
    ]))?;
    Ok(program)
}
