//! Writes upstream's CUDA and Metal attention tests to `OUT_DIR`, with only the device changed.

use anyhow::Result;
use candle_overlay::Upstream;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    for (name, file) in [
        ("candle-flash-attn", "flash_attn_tests.rs"),
        ("candle-nn", "sdpa.rs"),
    ] {
        let text = (Upstream::named(name)?.sources()?)
            .text(&format!("tests/{file}"))?
            .replace("Device::new_cuda", "Device::new_rocm")
            .replace("Device::new_metal", "Device::new_rocm")
            .replace("feature = \"metal\"", "feature = \"rocm\"");
        fs::write(Path::new(&env::var("OUT_DIR")?).join(file), text)?;
    }
    Ok(())
}
