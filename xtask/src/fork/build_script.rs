//! Takes the overlay out of our build scripts.

use anyhow::{ensure, Context, Result};
use candle_overlay::Tree;

pub const UPSTREAM: &str = "build.rs";
/// Upstream's script stays where it is, so that upstream's later changes to it merge.
const BESIDE_UPSTREAM: &str = "build_backends.rs";
const PREPARE: &str = "candle_overlay::build::prepare()";
const RUN_UPSTREAM: &str = "candle_overlay::build::prepare_and_run(";
const STAND_IN: &str = "candle_overlay::build::prepare_and_stand_in(";
const IDLE: &str = "fn main() -> anyhow::Result<()> {\n    Ok(())\n}\n";
const CUDA_MODULE: &str = "#[cfg(feature = \"cuda\")]\n#[path = \"build.rs\"]\nmod cuda;\n\n";

/// Adds what is left of our script to upstream's files. Returns its name, if anything is left.
pub fn add(files: &mut Tree, ours: &str) -> Result<Option<&'static str>> {
    let ours = ours.replace(PREPARE, "Ok(())");
    if ours == IDLE || ours.contains(STAND_IN) {
        return Ok(None);
    }
    let Some((before, call)) = ours.split_once(RUN_UPSTREAM) else {
        ensure!(
            files.get(UPSTREAM).is_none(),
            "our {UPSTREAM} does not run upstream's"
        );
        files.set(UPSTREAM, ours);
        return Ok(Some(UPSTREAM));
    };
    let (_, after) = call.split_once(')').context("an unclosed call")?;
    let call = match after.starts_with('?') {
        true => "cuda::main()",
        false => "Ok(cuda::main()?)",
    };
    let script = format!("{CUDA_MODULE}{before}{call}{after}");
    files.set(BESIDE_UPSTREAM, script);
    let upstream = files.text(UPSTREAM)?;
    files.set(UPSTREAM, upstream.replace("\nfn main(", "\npub fn main("));
    Ok(Some(BESIDE_UPSTREAM))
}
