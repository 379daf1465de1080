//! `cargo xtask parity`. A crate apart, so that an op table in mid-edit does not stop every xtask.

mod check;
mod cuda;
mod report;
mod rules;

use anyhow::Result;
use candle_overlay::Upstream;
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

const PAGE: &str = "docs/parity.md";

fn main() -> Result<()> {
    fs::write(checkout().join(PAGE), page()?)?;
    println!("Every upstream kernel is covered or has a reason: see {PAGE}");
    Ok(())
}

fn page() -> Result<String> {
    let upstream = cuda::kernels(&Upstream::named("candle-kernels")?.sources()?)?;
    let families = kernel_table::table::FAMILIES.iter();
    let ours: HashSet<String> = (families.flat_map(|family| family.instances()))
        .map(|instance| instance.name())
        .collect();
    let counts = check::check(&upstream, rules::RULES, &ours, &checkout())?;
    Ok(report::page(rules::RULES, &counts))
}

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

#[test]
fn every_kernel_is_accounted_for_and_the_page_is_current() -> Result<()> {
    let written = fs::read_to_string(checkout().join(PAGE))?;
    assert!(page()? == written, "run `cargo xtask parity`");
    Ok(())
}
