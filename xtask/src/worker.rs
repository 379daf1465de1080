//! `cargo xtask test-worker`: builds `testbed/worker` outside the checkout, as a user would.

use crate::fork::git::Repository;
use crate::paths::{checkout, target_folder, testbed_cache};
use crate::process::{cargo, simulated, stdout};
use crate::rocm_root::Release;
use anyhow::{ensure, Context, Result};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

const PATCHED: [&str; 5] = [
    "candle-core",
    "candle-flash-attn",
    "candle-kernels",
    "candle-nn",
    "candle-transformers",
];

pub fn run(release: Release) -> Result<()> {
    // The same folder on every run, so that cargo rebuilds only what changed.
    let mut hash = DefaultHasher::new();
    checkout().hash(&mut hash);
    let scratch = testbed_cache()?.join(format!("worker/{:016x}", hash.finish()));
    fs::create_dir_all(&scratch)?;
    let scratch = scratch.canonicalize()?;
    let clone = clone_checkout(&scratch)?;

    let by_path = Worker::patched(scratch.join("by-path"), |name| {
        format!("path = {:?}", clone.join(name))
    })?;
    let program = by_path.build_for_rocm()?;
    expect_gpu(&program, "patched by path")?;
    expect_cpu_without_rocm(&program, &scratch)?;
    expect_cpu_without_gpu(&program, release)?;

    let patched = by_path.run_on_cpu()?;
    let stock = Worker::stock(scratch.join("stock"))?.run_on_cpu()?;
    ensure!(
        patched == stock,
        "the CPU build differs from stock Candle\npatched: {patched}\nstock: {stock}"
    );
    println!("ok: the CPU build prints what stock Candle prints");

    let url = format!("file://{}", clone.display());
    let by_git = Worker::patched(scratch.join("by-git"), |_| format!("git = {url:?}"))?;
    expect_gpu(&by_git.build_for_rocm()?, "patched by git URL")
}

/// Commits the tracked files, as they are now, to a repository of its own, and clones that.
fn clone_checkout(scratch: &Path) -> Result<PathBuf> {
    let git = |folder: &Path, arguments: &[&str]| {
        let mut git = Command::new("git");
        // A hook that runs the tests would point these at the user's repository.
        git.env_remove("GIT_DIR").env_remove("GIT_INDEX_FILE");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args(["-c", "user.name=worker test", "-c", "user.email="]);
        // A fixed date gives an unchanged tree an unchanged commit, which cargo has built already.
        git.env("GIT_AUTHOR_DATE", "2000-01-01T00:00:00Z");
        git.env("GIT_COMMITTER_DATE", "2000-01-01T00:00:00Z");
        stdout(git.current_dir(folder).args(arguments))
    };
    let (origin, clone) = (scratch.join("origin.git"), scratch.join("clone"));
    if origin.exists() {
        fs::remove_dir_all(&origin)?;
    }
    git(
        scratch,
        &["init", "-q", "--bare", "-b", "main", "origin.git"],
    )?;
    let repository = format!("--git-dir={}", origin.display());
    let in_checkout = |rest: &[&str]| {
        git(
            checkout(),
            &[&[&repository, "--work-tree=."], rest].concat(),
        )
    };
    let tracked = Repository::open(checkout())?.tracked_paths()?;
    let add = ["update-index", "--add", "--"].into_iter();
    in_checkout(&Vec::from_iter(
        add.chain(tracked.iter().map(String::as_str)),
    ))?;
    in_checkout(&["commit", "--message=The working tree"])?;

    if clone.join(".git").exists() {
        // Equal to a new clone, but the files that did not change keep their times.
        git(&clone, &["fetch", "-q", "origin", "main"])?;
        git(&clone, &["reset", "-q", "--hard", "FETCH_HEAD"])?;
        git(&clone, &["clean", "-qxdff"])?;
    } else {
        git(scratch, &["clone", "-q", "origin.git", "clone"])?;
    }
    Ok(clone)
}

struct Worker {
    folder: PathBuf,
}

impl Worker {
    fn stock(folder: PathBuf) -> Result<Self> {
        // Stock Candle has no feature for the worker's own to turn on.
        let manifest = Self::manifest()?;
        let (common, _) = manifest.split_once("rocm = [").context("no rocm feature")?;
        let worker = Self::write(folder, &format!("{common}rocm = []\n"))?;
        worker.share_versions()?;
        Ok(worker)
    }

    fn patched(folder: PathBuf, source: impl Fn(&str) -> String) -> Result<Self> {
        let mut manifest = Self::manifest()? + "\n[patch.crates-io]\n";
        for name in PATCHED {
            manifest += &format!("{name} = {{ {} }}\n", source(name));
        }
        let worker = Self::write(folder, &manifest)?;
        worker.check_new_lock_file()?;
        worker.share_versions()?;
        Ok(worker)
    }

    fn manifest() -> Result<String> {
        let path = checkout().join("testbed/worker/manifest.toml");
        Ok(fs::read_to_string(path)?)
    }

    fn write(folder: PathBuf, manifest: &str) -> Result<Self> {
        fs::create_dir_all(folder.join("src"))?;
        fs::write(folder.join("Cargo.toml"), manifest)?;
        for file in fs::read_dir(checkout().join("testbed/worker/src"))? {
            let file = file?;
            let copy = folder.join("src").join(file.file_name());
            fs::write(copy, fs::read(file.path())?)?;
        }
        Ok(Self { folder })
    }

    fn check_new_lock_file(&self) -> Result<()> {
        self.cargo(cargo(), &["generate-lockfile"])?;
        let lock = fs::read_to_string(self.folder.join("Cargo.lock"))?;
        ensure!(!lock.contains("[[patch.unused]]"), "a patch is unused");
        for name in PATCHED.into_iter().chain(["half", "rand_distr"]) {
            let heading = format!("\nname = \"{name}\"\n");
            let versions = lock.matches(&heading).count();
            ensure!(versions == 1, "the lock file has {versions} of {name}");
        }
        println!("ok: a new lock file has one version each of Candle, half and rand_distr");
        Ok(())
    }

    /// With the checkout's versions, the dependencies that it has built serve the worker too.
    fn share_versions(&self) -> Result<()> {
        fs::copy(
            checkout().join("Cargo.lock"),
            self.folder.join("Cargo.lock"),
        )?;
        Ok(())
    }

    fn build_for_rocm(&self) -> Result<PathBuf> {
        let mut with_hipcc = simulated(&[])?;
        with_hipcc.arg(cargo().get_program());
        self.cargo(with_hipcc, &["build", "--features=rocm"])?;
        Ok(target_folder()?.join("debug/worker"))
    }

    fn run_on_cpu(&self) -> Result<String> {
        self.cargo(cargo(), &["build"])?;
        output(Command::new(target_folder()?.join("debug/worker")))
    }

    fn cargo(&self, mut cargo: Command, arguments: &[&str]) -> Result<()> {
        eprintln!("{}: cargo {}", self.folder.display(), arguments.join(" "));
        cargo.current_dir(&self.folder).env("PWD", &self.folder);
        cargo.env("CARGO_TARGET_DIR", target_folder()?);
        let output = cargo.args(arguments).arg("--color=never").output()?;
        let log = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "cargo failed:\n{log}");
        // Cargo shows a user the warnings of a patched crate. Its network retries are not ours.
        let is_ours = |line: &str| line.starts_with("warning") && !line.contains("spurious");
        ensure!(!log.lines().any(is_ours), "cargo warned:\n{log}");
        Ok(())
    }
}

fn output(mut worker: Command) -> Result<String> {
    // Candle's errors would carry backtraces, which differ from build to build.
    stdout(
        worker
            .env("RUST_BACKTRACE", "0")
            .env("RUST_LIB_BACKTRACE", "0"),
    )
}

fn expect(worker: Command, words: &[&str], case: &str) -> Result<()> {
    let printed = output(worker)?;
    for word in words {
        ensure!(printed.contains(word), "{case}: no `{word}` in:\n{printed}");
    }
    println!("ok: {case}: {}", printed.replace('\n', "; "));
    Ok(())
}

fn expect_gpu(program: &Path, case: &str) -> Result<()> {
    let mut worker = simulated(&[])?;
    worker.arg(program);
    expect(worker, &["ran on Rocm { gpu_id: 0 }"], case)
}

fn expect_cpu_without_rocm(program: &Path, folder_without_rocm: &Path) -> Result<()> {
    let mut worker = Command::new(program);
    worker.env_remove("LD_PRELOAD");
    worker.env("ROCM_PATH", folder_without_rocm);
    expect(worker, &["ran on Cpu", "libamdhip64"], "no ROCm")
}

/// The real runtime, with no simulator under it.
fn expect_cpu_without_gpu(program: &Path, release: Release) -> Result<()> {
    let mut worker = Command::new(release.ensure()?.launcher());
    worker.arg(program).env("HIP_VISIBLE_DEVICES", "-1");
    expect(worker, &["ran on Cpu", "no AMD GPU"], "ROCm and no GPU")
}
