//! Compiles the kernels for each target, prints what they use, and checks their machine code.

mod budgets;
mod code_object;
mod loops;
mod rules;
mod trips;

use crate::{paths, process, rocm_root};
use anyhow::{ensure, Context, Result};
use code_object::Kernel;
use std::path::PathBuf;
use trips::Trip;

const TARGETS: &str =
    "gfx906,gfx908,gfx90a,gfx942,gfx950,gfx1030,gfx1100,gfx1101,gfx1151,gfx1200,gfx1201";

#[derive(clap::Args)]
pub struct Args {
    /// The targets, separated by commas
    #[arg(long, value_delimiter = ',', default_value = TARGETS)]
    arch: Vec<String>,
    #[command(flatten)]
    release: rocm_root::Release,
    /// Print a trip of each main loop of the matmul and attention kernels
    #[arg(long)]
    loops: bool,
    /// End with the tightest budgets that hold, as rows for xtask/src/kernels/budgets.rs
    #[arg(long)]
    budgets: bool,
    /// List each kernel whose name contains this, instead of each file's worst figures
    filter: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let rocm = args.release.ensure()?;
    let folder = compile(&rocm, &args.arch)?;
    let (mut problems, mut tightest) = (Vec::new(), budgets::Tightest::default());
    for target in &args.arch {
        let mut files: Vec<PathBuf> = folder
            .read_dir()?
            .map(|file| Ok(file?.path()))
            .collect::<Result<_>>()?;
        files.retain(|file| file.to_string_lossy().ends_with(&format!(".{target}.co")));
        files.sort();
        ensure!(!files.is_empty(), "the build made no code for {target}");
        let columns = if args.loops { LOOP_COLUMNS } else { COLUMNS };
        println!("\n{target:<44}{columns}");
        for file in files {
            let kernels = code_object::read(&rocm, &file)?.into_iter();
            let kernels = Vec::from_iter(kernels.map(|kernel| {
                let trips = match budgets::is_matmul_or_attention(&kernel.name) {
                    true => trips::main_loops(&kernel.code, target),
                    false => Vec::new(),
                };
                (kernel, trips)
            }));
            let filter = args.filter.as_deref().unwrap_or_default();
            let chosen = kernels
                .iter()
                .filter(|(kernel, _)| kernel.name.contains(filter));
            if args.loops {
                chosen.for_each(|(kernel, trips)| print_loops(target, kernel, trips));
            } else if args.filter.is_some() {
                chosen.for_each(|one| print_row(&one.0.name, target, std::slice::from_ref(one)));
            } else {
                let name = file.file_prefix().unwrap_or_default().to_string_lossy();
                print_row(&name, target, &kernels);
            }
            for (kernel, trips) in &kernels {
                tightest.add(target, kernel, trips);
                let mut found = rules::problems(target, kernel);
                if args.release.major != Some(7) {
                    found.extend(budgets::problems(target, kernel, trips));
                }
                problems.extend(
                    found
                        .iter()
                        .map(|found| format!("{target}: {} {found}", kernel.name)),
                );
            }
        }
    }
    if args.budgets {
        print!("\n{}", tightest.rows());
    }
    ensure!(problems.is_empty(), "\n{}", problems.join("\n"));
    Ok(())
}

const COLUMNS: &str = " kernels  VGPRs  SGPRs    LDS  scratch  waves/SIMD  drains a trip";

fn print_row(name: &str, target: &str, kernels: &[(Kernel, Vec<Trip>)]) {
    let each = |figure: &dyn Fn(&Kernel) -> u32| {
        Vec::from_iter(kernels.iter().map(|(kernel, _)| figure(kernel)))
    };
    let most = |figure: fn(&Kernel) -> u32| each(&figure).into_iter().max().unwrap_or(0);
    let waves = each(&|kernel| rules::occupancy(target, kernel));
    let trips = kernels.iter().flat_map(|(_, trips)| trips);
    let drains = trips.map(|trip| trip.drains.len()).max();
    println!(
        "  {name:<42} {:>7} {:>6} {:>6} {:>6} {:>8} {:>11}{}",
        kernels.len(),
        most(|kernel| kernel.vector_registers),
        most(|kernel| kernel.scalar_registers),
        most(|kernel| kernel.lds),
        most(|kernel| kernel.scratch),
        waves.into_iter().min().unwrap_or(0),
        drains
            .map(|drains| format!("{drains:>15}"))
            .unwrap_or_default(),
    );
}

const LOOP_COLUMNS: &str =
    " waves     loop  cycles   VALU matrix   LDS loads barriers AGPR copies covered % drains";

fn print_loops(target: &str, kernel: &Kernel, trips: &[Trip]) {
    for trip in trips {
        let waits = trip.drains.iter().map(|wait| format!(" {wait:#x}"));
        println!(
            "  {:<42} {:>5} {:>#8x} {:>7} {:>6} {:>6} {:>5} {:>5} {:>8} {:>11} {:>9} {:>6}{}",
            kernel.name,
            rules::occupancy(target, kernel),
            trip.address,
            trip.issue.matrix_cycles + trip.issue.vector_cycles,
            trip.vector_instructions,
            trip.matrix_instructions,
            trip.lds_accesses,
            trip.loads,
            trip.barriers,
            trip.agpr_copies,
            trip.covered_percent,
            trip.drains.len(),
            String::from_iter(waits),
        );
    }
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
