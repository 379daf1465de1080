//! Writes upstream's CUDA and Metal attention tests to `OUT_DIR`, for ROCm.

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
        let mut text = (Upstream::named(name)?.sources()?)
            .text(&format!("tests/{file}"))?
            .replace("Device::new_cuda", "Device::new_rocm")
            .replace("Device::new_metal", "Device::new_rocm")
            .replace("feature = \"metal\"", "feature = \"rocm\"");
        // The pinned results are of inputs that were scaled by a reciprocal in f16. Scalars keep
        // f32's precision here, as in PyTorch, so those factors are spelled out.
        for (divisor, factor) in [
            (30, "1092. / 32768."),
            (40, "1638. / 65536."),
            (50, "1311. / 65536."),
        ] {
            text = text.replace(&format!("(&q / {divisor}.)"), &format!("(&q * ({factor}))"));
        }
        fs::write(Path::new(&env::var("OUT_DIR")?).join(file), text)?;
    }
    Ok(())
}
