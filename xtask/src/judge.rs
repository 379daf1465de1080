//! `make test-models` and `make references`. docs/models.md describes the judge that they drive.

use crate::paths::{checkout, testbed_cache};
use crate::process::{cargo, execute, simulated};
use crate::run::{announce, has_gpu};
use anyhow::{Context, Result};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

/// PyPI's PyTorch would bring gigabytes of CUDA with it.
const CONDA_PACKAGES: &str = "python=3.11 pytorch-cpu=2.13 torchvision pip";
const PIP_PACKAGES: &str =
    "transformers==5.27.1 timm==1.0.32 diffusers==0.43.0 gguf==0.19.0 peft==0.22.0 sentencepiece";
const PACKAGES: [&str; 3] = ["--release", "--package=judge", "--package=candle-rocm"];

#[derive(clap::Args)]
pub struct Args {
    /// The targets to simulate, if this machine has no AMD GPU
    #[arg(long, default_value = "gfx1100,gfx90a", value_delimiter = ',')]
    arch: Vec<String>,
}

pub fn references(names: &[String]) -> Result<()> {
    execute(python()?.arg("testbed/judge/reference").args(names))
}

pub fn test_models(args: Args) -> Result<()> {
    let on_gpu = has_gpu()?;
    announce(on_gpu);
    let target = env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    let target = checkout().join(target);
    let bench = Bench {
        targets: if on_gpu {
            vec![None]
        } else {
            args.arch.into_iter().map(Some).collect()
        },
        judge: target.join("release/judge"),
        scratch: tempfile::tempdir_in(&target)?,
    };
    let forms = bench.scratch.path().join("forms");
    execute(
        python()?
            .arg("testbed/judge/reference/forms.py")
            .arg(&forms),
    )?;

    execute(
        bench
            .cargo(&bench.targets[0], "build", "judge/rocm")?
            .arg("--bins"),
    )?;
    let mut records = bench.judge_all(&[])?;
    let costs = bench.scratch.path().join("costs");
    let mut count = bench.on(&bench.targets[0], bench.judge.as_os_str())?;
    execute(count.args(["cost", "--records"]).arg(&costs))?;
    for (index, gpu) in bench.targets.iter().enumerate() {
        let mut test = bench.cargo(gpu, "test", "judge/rocm")?;
        test.env("JUDGE_FORMS", &forms)
            .env("JUDGE_PYTHON", python()?.get_program())
            .env("JUDGE_PROGRAM", target.join("release/candle-rocm"));
        test.args(["--", "--nocapture", "--test-threads=1"]);
        // Training on the CPU takes minutes, so it runs once.
        if index > 0 {
            test.args(["--skip=lora_on_the_cpu", "--skip=learns_on_the_cpu"]);
        }
        execute(&mut test)?;
    }
    // Some models take their flash path whenever it is compiled in, so it has a build of its own.
    execute(
        bench
            .cargo(&bench.targets[0], "build", "judge/rocm-flash-attn")?
            .arg("--bin=judge"),
    )?;
    records.extend(bench.judge_all(&["--flash"])?);

    // The page says that its figures are the simulator's.
    if !on_gpu {
        let page = checkout().join("docs/models.md");
        execute(
            Command::new(&bench.judge)
                .arg("page")
                .args([page, costs])
                .args(records),
        )?;
    }
    println!("ok: every model gives its reference's answers");
    Ok(())
}

struct Bench {
    /// `None` is this machine's GPU.
    targets: Vec<Option<String>>,
    judge: PathBuf,
    scratch: tempfile::TempDir,
}

impl Bench {
    fn on(&self, gpu: &Option<String>, program: &OsStr) -> Result<Command> {
        let mut command = Command::new(program);
        if let Some(arch) = gpu {
            command = simulated(&["--no-checks", "--arch", arch])?;
            let all: Vec<&str> = self.targets.iter().flatten().map(String::as_str).collect();
            command.env("CANDLE_ROCM_ARCH", all.join(",")).arg(program);
        }
        command.current_dir(checkout());
        Ok(command)
    }

    fn cargo(&self, gpu: &Option<String>, subcommand: &str, feature: &str) -> Result<Command> {
        let mut command = self.on(gpu, cargo().get_program())?;
        // Naming the tests every time gives the dependencies the same features, and one build.
        command.arg(subcommand).args(PACKAGES).args([
            "--test=published",
            "--test=finetuned",
            "--features",
            feature,
        ]);
        Ok(command)
    }

    /// Runs the judge on each GPU, with fusion on and off side by side. Returns its records.
    fn judge_all(&self, options: &[&str]) -> Result<Vec<PathBuf>> {
        let judge = |gpu: &Option<String>, fusion: &str| -> Result<PathBuf> {
            let name = gpu.as_deref().unwrap_or("GPU");
            let label = format!(
                "{name}, fusion {fusion}{}",
                options.concat().replace("--", ", ")
            );
            let records = self.scratch.path().join(&label);
            let mut command = self.on(gpu, self.judge.as_os_str())?;
            command
                .env("CANDLE_ROCM_FUSION", fusion)
                .arg("run")
                .args(options);
            execute(command.args(["--label", &label, "--records"]).arg(&records))?;
            Ok(records)
        };
        let mut records = Vec::new();
        for gpu in &self.targets {
            let outcomes = thread::scope(|scope| {
                let unfused = scope.spawn(|| judge(gpu, "off"));
                [Some(judge(gpu, "on")), unfused.join().ok()]
            });
            for outcome in outcomes {
                records.push(outcome.context("a thread panicked")??);
            }
        }
        Ok(records)
    }
}

/// The references' Python, which is installed on first use.
fn python() -> Result<Command> {
    let folder = testbed_cache()?.join("references");
    let (stamp, packages) = (
        folder.join("installed"),
        [CONDA_PACKAGES, PIP_PACKAGES].join(" "),
    );
    if fs::read_to_string(&stamp).ok().as_ref() != Some(&packages) {
        install(&folder)
            .context("cannot install PyTorch and the references, which takes micromamba")?;
        fs::write(stamp, packages)?;
    }
    let mut command = Command::new(folder.join("bin/python"));
    command.current_dir(checkout()).arg("-B");
    Ok(command)
}

fn install(folder: &Path) -> Result<()> {
    eprintln!(
        "Installing PyTorch and the references in {}",
        folder.display()
    );
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    let mut create = Command::new("micromamba");
    create.args([
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel=conda-forge",
        "--prefix",
    ]);
    execute(create.arg(folder).args(CONDA_PACKAGES.split(' ')))?;
    let mut pip = Command::new(folder.join("bin/python"));
    execute(
        pip.args(["-m", "pip", "install", "--quiet"])
            .args(PIP_PACKAGES.split(' ')),
    )
}
