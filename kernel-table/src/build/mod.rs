//! The build script of `candle-kernels`: compiles each kernel file for each target, and writes the
//! list that embeds the results.

pub mod compiler;
mod source;
pub mod targets;

use crate::table;
use compiler::Compiler;
use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs, thread};

/// `root` holds the kernels' sources.
pub fn run(root: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed={}", root.display());
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    // Emptied, so that `cargo xtask kernels` finds no code of a file that is gone.
    let built = out.join("hip");
    if built.exists() {
        fs::remove_dir_all(&built)?;
    }
    fs::create_dir(&built)?;
    let source = |module| built.join(format!("{module}.hip"));
    let code = |module, target: &str| built.join(format!("{module}.{target}.co"));
    for (folder, module) in table::MODULES {
        fs::write(source(module), source::assemble(root, folder, module)?)?;
    }
    for name in table::LIBRARIES {
        fs::write(out.join(format!("{name}.h")), source::library(root, name)?)?;
    }

    let named = variable("CANDLE_ROCM_ARCH").unwrap_or_default();
    let targets = match Compiler::find(variable)? {
        _ if named.trim().eq_ignore_ascii_case("none") => Vec::new(),
        Some(compiler) => targets::compile_each(&named, |target| {
            in_parallel(table::MODULES.iter().collect(), |(_, module)| {
                compiler.compile(&source(module), target, &code(module, target))
            })
        })?,
        None => {
            println!(
                "cargo:warning=no hipcc or amdclang++ in HIPCC, ROCM_PATH, PATH or /opt/rocm: \
                 the ROCm kernels will be compiled when they are first used"
            );
            Vec::new()
        }
    };

    let mut list = String::from("&[\n");
    for (_, module) in table::MODULES {
        let source = source(module);
        writeln!(
            list,
            "Module {{ name: {module:?}, source: include_str!({source:?}), code: &["
        )?;
        for target in &targets {
            let code = code(module, target);
            writeln!(list, "({target:?}, include_bytes!({code:?})),")?;
        }
        list.push_str("] },\n");
    }
    Ok(fs::write(out.join("hip_modules.rs"), list + "]")?)
}

fn in_parallel<J: Send>(
    jobs: Vec<J>,
    run: impl Fn(J) -> Result<(), String> + Sync,
) -> Result<(), String> {
    let threads = env::var("NUM_JOBS")
        .ok()
        .and_then(|jobs| jobs.parse().ok())
        .unwrap_or(1);
    let jobs = Mutex::new(jobs);
    let next = || jobs.lock().ok()?.pop();
    thread::scope(|scope| {
        let work = || std::iter::from_fn(next).try_for_each(&run);
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .try_for_each(|w| w.join().map_err(|_| "a build thread panicked")?)
    })
}

/// An empty variable counts as unset. Cargo is told to watch it.
fn variable(name: &str) -> Option<String> {
    println!("cargo:rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}
