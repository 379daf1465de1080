//! Runs each op in each dtype on the GPU, and holds the outcome to Candle's CUDA kernels and to
//! `docs/parity.md`. `cargo xtask parity` runs this too, and has it write that page.

mod cuda;
mod page;
mod quantized;
mod table;
mod tensors;

use anyhow::{ensure, Result};
use candle_overlay::Upstream;
use std::path::Path;
use std::{env, fs};

/// The kernels that have no counterpart, by the start of their names, and why.
const LEFT_OUT: &[(&[&str], &str)] = &[
    (&["unormcdf"], "No op of Candle launches them"),
    (
        &["moe_align_block_size", "count_and_sort_expert_tokens"],
        "Only `candle_nn::moe::cutile` launches them, and that module is for CUDA alone",
    ),
];

#[test]
fn each_cuda_kernel_has_an_op_that_runs_and_the_page_is_current() -> Result<()> {
    let tables = [tensors::table()?, quantized::table()?];
    let all = cuda::kernels(&Upstream::named("candle-kernels")?.sources()?)?;
    let left_out = LEFT_OUT.iter().flat_map(|(starts, _)| *starts);
    let mut wanted = all.clone();
    for start in left_out {
        let before = wanted.len();
        wanted.retain(|kernel| !kernel.starts_with(start));
        ensure!(wanted.len() < before, "no kernel starts with {start}");
    }
    table::cover(&tables, &wanted)?;

    let page = page::text(&tables, &wanted, all.len(), LEFT_OUT);
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/parity.md");
    if env::var_os("CANDLE_ROCM_WRITE_PARITY").is_some() {
        return Ok(fs::write(path, page)?);
    }
    ensure!(
        fs::read_to_string(path)? == page,
        "docs/parity.md differs from what ran: run `cargo xtask parity`, and review the change"
    );
    Ok(())
}
