//! `make test-models` and `make references`. docs/models.md describes the judge that they drive.

use crate::paths::{checkout, target_folder};
use crate::process::{cargo, execute, simulated};
use crate::references::python;
use crate::run::{announce, has_gpu};
use anyhow::{Context, Result};
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::thread;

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
    let target = target_folder()?;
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
