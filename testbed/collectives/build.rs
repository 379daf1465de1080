//! Writes the model of upstream's `llama_multiprocess` to `OUT_DIR`, with our patch.

use anyhow::Result;
use candle_overlay::{patch, Tree, Upstream};
use std::path::Path;
use std::{env, fs};

const PATCHES: &str = "../../candle-examples/patches";

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed={PATCHES}");
    let published = Upstream::named("candle-examples")?.sources()?;
    let patched = patch::apply(&published, &Tree::read(Path::new(PATCHES))?)?;
    let model = patched.text("examples/llama_multiprocess/model.rs")?;
    let file = Path::new(&env::var("OUT_DIR")?).join("model.rs");
    Ok(fs::write(file, model)?)
}
