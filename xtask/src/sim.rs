//! `cargo xtask sim`: runs a command with simulated GPUs. See docs/simulator.md.

use crate::rocm_root::{self, Parts};
use crate::{paths, process};
use anyhow::{ensure, Context, Result};
use std::env;
use std::ffi::OsString;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

const LIBRARY: &str = "librocm_simulator.so";
pub const TARGETS: [&str; 9] = [
    "gfx906", "gfx90a", "gfx942", "gfx1030", "gfx1032", "gfx1036", "gfx1100", "gfx1151", "gfx1201",
];

/// RCCL would listen on the host's network, and for its diagnostics on a fixed port.
const RCCL_SETTINGS: [(&str, &str); 3] = [
    ("NCCL_SOCKET_IFNAME", "=lo"),
    ("NCCL_IB_DISABLE", "1"),
    ("NCCL_RAS_ENABLE", "0"),
];

#[derive(clap::Args)]
pub struct Args {
    /// The GPU's target; a comma-separated list gives several GPUs
    #[arg(long, default_value = "gfx1100", value_delimiter = ',', value_parser = TARGETS)]
    arch: Vec<String>,
    #[command(flatten)]
    release: rocm_root::Release,
    /// Install only HIP and hiprtc, with no hipcc or rocBLAS, unless all of ROCm is there already
    #[arg(long)]
    runtime: bool,
    /// Use a ROCm 7 that has RCCL, and keep RCCL's sockets on loopback
    #[arg(long, conflicts_with_all = ["runtime", "major"])]
    rccl: bool,
    /// Make the GPU at this position of --arch, from 0, an integrated one
    #[arg(long, value_name = "INDEX")]
    integrated: Option<usize>,
    /// Memory of each GPU [default: 8192]
    #[arg(long, value_name = "MIB")]
    vram: Option<u32>,
    /// Run faster: no poison or shuffling, and no checks of LDS, barriers or waits
    #[arg(long)]
    no_checks: bool,
    /// Seed for the order of waves and workgroups [default: 0]
    #[arg(long, conflicts_with = "no_checks")]
    seed: Option<u32>,
    /// Print dispatches, instructions and bytes moved, by kernel, as each process ends
    #[arg(long)]
    stats: bool,
    /// Print cycles, LDS conflicts, cache lines and waits, by kernel, as each process ends
    #[arg(long, conflicts_with = "dry_run")]
    cost: bool,
    /// Append those counts to a file, as a line of JSON for each dispatch
    #[arg(long, value_name = "FILE", conflicts_with = "dry_run")]
    cost_log: Option<PathBuf>,
    /// Decode all of each module as it loads, and list the instructions that cannot be simulated
    #[arg(long)]
    audit: bool,
    /// Run no kernel, to study the host's side of a program at full size; results mean nothing
    #[arg(long)]
    dry_run: bool,
    /// Fail each process's Nth allocation of GPU memory, from 1
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    fail_allocation: Option<u32>,
    /// Fail each process's Nth kernel dispatch, from 1; HIP's waits then return an error
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    fail_dispatch: Option<u32>,
    /// Run each of HIP's completion handlers this many microseconds late
    #[arg(long, value_name = "MICROS")]
    handler_delay: Option<u32>,
    /// Start the program, given by its path, under the testbed's dynamic loader. One needs this if
    /// it is linked to ROCm's libraries, or if it loads Candle as a library, as Python does
    #[arg(long)]
    loader: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Replaces this process with the command, so it returns only on an error.
pub fn run(args: Args) -> Result<()> {
    ensure!(
        cfg!(all(target_os = "linux", target_arch = "x86_64")),
        "the simulator needs Linux on x86-64"
    );
    ensure!(
        args.integrated.is_none_or(|index| index < args.arch.len()),
        "--integrated must be below {}, the number of GPUs in --arch",
        args.arch.len()
    );
    let rocm = args.release.ensure_at_least(match args {
        Args { runtime: true, .. } => Parts::Runtime,
        Args { rccl: true, .. } => Parts::Rccl,
        _ => Parts::Usual,
    })?;
    let mut command = Command::new(&args.command[0]);
    if args.loader {
        let libraries = rocm.path().join(rocm_root::LIBRARIES);
        command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
        command
            .arg("--library-path")
            .arg(libraries)
            .arg(&args.command[0]);
    }
    command
        .args(&args.command[1..])
        .env("LD_PRELOAD", preload_list(build_simulator()?)?)
        .env("ROCM_PATH", rocm.rocm_path())
        .env("HIPCC", rocm.hipcc())
        .env("CANDLE_SIM_ROOT", rocm.path())
        .env("CANDLE_SIM_ARCH", args.arch.join(","));
    if env::var_os("CANDLE_ROCM_ARCH").is_none_or(|arch| arch.is_empty()) {
        let mut targets = args.arch.clone();
        targets.sort();
        targets.dedup();
        command.env("CANDLE_ROCM_ARCH", targets.join(","));
    }
    // What was tuned on a real GPU is not for a simulated one, and no test may depend on it.
    if env::var_os("CANDLE_ROCM_TUNING").is_none_or(|file| file.is_empty()) {
        command.env("CANDLE_ROCM_TUNING", "off");
    }
    if args.rccl {
        command.envs(RCCL_SETTINGS);
    }
    let settings = [
        ("ROCM", args.release.major),
        ("INTEGRATED", args.integrated.map(|index| index as u32)),
        ("VRAM", args.vram),
        ("NO_CHECKS", args.no_checks.then_some(1)),
        ("SEED", args.seed),
        ("STATS", args.stats.then_some(1)),
        ("COST", args.cost.then_some(1)),
        ("AUDIT", args.audit.then_some(1)),
        ("DRY_RUN", args.dry_run.then_some(1)),
        ("FAIL_ALLOCATION", args.fail_allocation),
        ("FAIL_DISPATCH", args.fail_dispatch),
        ("HANDLER_DELAY", args.handler_delay),
    ];
    for (name, value) in settings {
        if let Some(value) = value {
            command.env(format!("CANDLE_SIM_{name}"), value.to_string());
        }
    }
    if let Some(log) = args.cost_log {
        // The command may change its folder, as `cargo test` does.
        command.env("CANDLE_SIM_COST_LOG", std::path::absolute(log)?);
    }
    process::forget_own_package(&mut command);
    Err(command.exec()).with_context(|| format!("cannot run {:?}", args.command[0]))
}

/// Builds for this CPU, in a target folder of its own so that the flags rebuild nothing else.
pub fn build_simulator() -> Result<PathBuf> {
    let target = paths::checkout().join("target/simulator");
    let is_built = target.join("release").join(LIBRARY).exists();
    if !is_built {
        eprintln!("Building the simulator");
    }
    let status = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .current_dir(paths::checkout())
        .args(["build", "--release", "--package=rocm-simulator"])
        .args(is_built.then_some("--quiet"))
        .arg("--target-dir")
        .arg(&target)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-cpu=native")
        .env("CARGO_PROFILE_RELEASE_PANIC", "abort")
        .env_remove("CARGO_BUILD_TARGET")
        .status()
        .context("cannot start cargo")?;
    ensure!(status.success(), "the simulator did not build");

    // A copy, because a rebuild unlinks the file while running commands still preload it.
    let mut checkout = DefaultHasher::new();
    paths::checkout().hash(&mut checkout);
    let folder = paths::testbed_cache()?.join(format!("simulator/{:016x}", checkout.finish()));
    fs::create_dir_all(&folder)?;
    let library = folder.canonicalize()?.join(LIBRARY);
    crate::process::write_executable(&library, &fs::read(target.join("release").join(LIBRARY))?)?;
    Ok(library)
}

fn preload_list(simulator: PathBuf) -> Result<String> {
    let simulator = simulator.to_string_lossy();
    ensure!(
        !simulator.contains([' ', ':']),
        "cannot preload {simulator}: set CANDLE_ROCM_TESTBED to a path with no space or colon"
    );
    let inherited = env::var("LD_PRELOAD").unwrap_or_default();
    let mut list: Vec<&str> = inherited
        .split([' ', ':'])
        .filter(|library| !library.is_empty() && !library.ends_with(LIBRARY))
        .collect();
    list.push(&simulator);
    Ok(list.join(":"))
}
