//! Compiles the kernels for each target, prints what they use, and checks their machine code.

mod code_object;
mod rules;

use crate::{paths, process, rocm_root};
use anyhow::{ensure, Context, Result};
use code_object::Kernel;
use std::path::PathBuf;

const TARGETS: &str =
    "gfx906,gfx908,gfx90a,gfx942,gfx950,gfx1030,gfx1100,gfx1101,gfx1151,gfx1200,gfx1201";

#[derive(clap::Args)]
pub struct Args {
    /// The targets, separated by commas
    #[arg(long, value_delimiter = ',', default_value = TARGETS)]
    arch: Vec<String>,
    #[command(flatten)]
    release: rocm_root::Release,
    /// List each kernel whose name contains this, instead of each file's worst figures
    filter: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let rocm = args.release.ensure()?;
    let folder = compile(&rocm, &args.arch)?;
    let mut problems = Vec::new();
    for target in &args.arch {
        let mut files: Vec<PathBuf> = folder
            .read_dir()?
            .map(|file| Ok(file?.path()))
            .collect::<Result<_>>()?;
        files.retain(|file| file.to_string_lossy().ends_with(&format!(".{target}.co")));
        files.sort();
        ensure!(!files.is_empty(), "the build made no code for {target}");
        println!("\n{target:<44} kernels  VGPRs  SGPRs    LDS  scratch  waves/SIMD");
        for file in files {
            let kernels = code_object::read(&rocm, &file)?;
            match &args.filter {
                Some(filter) => {
                    for kernel in kernels.iter().filter(|kernel| kernel.name.contains(filter)) {
                        print_row(&kernel.name, target, std::slice::from_ref(kernel));
                    }
                }
                None => print_row(
                    &file.file_prefix().unwrap_or_default().to_string_lossy(),
                    target,
                    &kernels,
                ),
            }
            problems.extend(
                kernels
                    .iter()
                    .flat_map(|kernel| rules::problems(target, kernel)),
            );
        }
    }
    ensure!(problems.is_empty(), "\n{}", problems.join("\n"));
    Ok(())
}

fn print_row(name: &str, target: &str, kernels: &[Kernel]) {
    let most = |figure: fn(&Kernel) -> u32| kernels.iter().map(figure).max().unwrap_or(0);
    let waves = kernels
        .iter()
        .map(|kernel| rules::occupancy(target, kernel))
        .min()
        .unwrap_or(0);
    println!(
        "  {name:<42} {:>7} {:>6} {:>6} {:>6} {:>8} {waves:>11}",
        kernels.len(),
        most(|kernel| kernel.vector_registers),
        most(|kernel| kernel.scalar_registers),
        most(|kernel| kernel.lds),
        most(|kernel| kernel.scratch),
    );
}

/// Runs candle-kernels' own build, and gives the folder of its code objects.
fn compile(rocm: &rocm_root::RocmRoot, targets: &[String]) -> Result<PathBuf> {
    let mut cargo = process::cargo();
    cargo.current_dir(paths::checkout());
    cargo.args([
        "check",
        "--package",
        "rocm-backend",
        "--target-dir",
        "target/kernels",
    ]);
    cargo.arg("--message-format=json-render-diagnostics");
    cargo
        .env("HIPCC", rocm.hipcc())
        .env("CANDLE_ROCM_ARCH", targets.join(","));
    let messages = process::stdout(&mut cargo)?;
    let messages = messages
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok());
    let mut folders = messages.filter_map(|message: serde_json::Value| {
        let ours = message["package_id"].as_str()?.contains("candle-kernels");
        message["out_dir"]
            .as_str()
            .filter(|_| ours)
            .map(|out| PathBuf::from(out).join("hip"))
    });
    folders
        .next()
        .context("cargo did not run candle-kernels' build script")
}
