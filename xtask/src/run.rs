//! `make run`, `make finetune` and `make gguf`: the commands of `candle-rocm`, on a GPU or the simulator.

use crate::paths::{checkout, target_folder};
use crate::process::{cargo, execute, simulated};
use anyhow::{ensure, Result};
use clap::builder::{ArgAction, BoolishValueParser};
use std::path::{self, Path, PathBuf};
use std::process::{self, Command, ExitStatus};

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const PROMPT: &str = "Explain what a GPU is.";
const BUILD: [&str; 2] = ["--release", "--package=candle-rocm"];

#[derive(clap::Args)]
pub struct Args {
    /// OWNER/NAME or OWNER/NAME:Q4_K_M on huggingface.co, a folder, or a GGUF file
    #[arg(long, default_value = SMOLLM2)]
    model: String,
    /// The folder of a LoRA adapter
    #[arg(long)]
    adapter: Option<String>,
    #[arg(long, allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The most tokens to generate [default: 256, or 16 on the simulator]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    tokens: Option<u32>,
    #[arg(long, default_value = "f32", value_parser = ["f32", "f16", "bf16"])]
    dtype: String,
    /// Generate on the CPU as well, and fail if a token differs
    #[arg(long, value_name = "YES", value_parser = BoolishValueParser::new(), action = ArgAction::Set)]
    #[arg(default_value = "no", num_args = 0..=1, require_equals = true, default_missing_value = "yes")]
    compare: bool,
    /// Run on this simulated target, even if there is a GPU
    #[arg(long, value_name = "TARGET")]
    simulate: Option<String>,
    /// More options of `candle-rocm run`
    #[arg(last = true)]
    options: Vec<String>,
}

#[derive(clap::Args)]
pub struct FinetuneArgs {
    /// A Llama model: OWNER/NAME on huggingface.co, a folder, or a GGUF file
    #[arg(long, default_value = SMOLLM2)]
    model: String,
    /// Run on this simulated target, even if there is a GPU
    #[arg(long, value_name = "TARGET")]
    simulate: Option<String>,
    /// Options of `candle-rocm finetune`
    #[arg(last = true)]
    options: Vec<String>,
}

#[derive(clap::Args)]
pub struct ConvertArgs {
    /// OWNER/NAME on huggingface.co, or a folder
    #[arg(long, default_value = SMOLLM2)]
    model: String,
    /// The type of the matrices, such as q4_k_m or bf16
    #[arg(long = "type", value_name = "TYPE", default_value = "q8_0")]
    dtype: String,
    /// The file to write, which must not exist
    #[arg(long)]
    output: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let on_gpu = args.simulate.is_none() && has_gpu()?;
    announce(on_gpu);
    let has = |name: &str| args.options.iter().any(|option| option == name);
    let mut command = match on_gpu || args.compare || has("--cpu") {
        true => launcher(on_gpu, args.simulate.as_deref())?,
        false => quick_launcher(args.simulate.as_deref())?,
    };
    command.args(["run", "--dtype", &args.dtype]);
    // With no prompt, the command would wait for the user to type one.
    let prompt = args.prompt.or((!has("--chat")).then(|| PROMPT.into()));
    command.args(prompt.map(|prompt| format!("--prompt={prompt}")));
    command.args(args.adapter.map(|folder| format!("--adapter={folder}")));
    let tokens = args.tokens.or((!on_gpu).then_some(16));
    command.args(tokens.map(|tokens| format!("--tokens={tokens}")));
    command.args(args.compare.then_some("--compare"));
    command.args(args.options).args(["--", &args.model]);
    exit_on_failure(command.status()?);
    Ok(())
}

pub fn finetune(args: FinetuneArgs) -> Result<()> {
    let on_gpu = args.simulate.is_none() && has_gpu()?;
    announce(on_gpu);
    let mut command = launcher(on_gpu, args.simulate.as_deref())?;
    command.arg("finetune");
    if !on_gpu {
        let short = short_form(&args.options);
        if !short.is_empty() {
            eprintln!("To keep it short there: {}", short.join(" "));
        }
        command.args(short);
    }
    command.args(args.options).args(["--", &args.model]);
    exit_on_failure(command.status()?);
    Ok(())
}

/// What makes a run bearable on the simulator, except where the user has chosen.
fn short_form(options: &[String]) -> Vec<&'static str> {
    let is_given = |name: &&str| {
        options
            .iter()
            .any(|given| given.split('=').next() == Some(name))
    };
    let choices = [
        ("--steps=2", &["--steps", "--epochs"][..]),
        ("--batch-size=1", &["--batch-size"]),
        ("--length=64", &["--length"]),
        ("--hold-out=1", &["--hold-out", "--eval-data"]),
        ("--save-every=1", &["--save-every"]),
    ];
    let open = choices
        .into_iter()
        .filter(|(_, names)| !names.iter().any(is_given));
    open.map(|(option, _)| option).collect()
}

/// It needs no GPU, but is started as `finetune` is, so that the two share one build.
pub fn convert(args: ConvertArgs) -> Result<()> {
    // The converter checks again, but only after a build.
    let output = path::absolute(args.output)?;
    let (name, folder) = (output.display(), output.parent().unwrap_or(&output));
    ensure!(
        folder.is_dir(),
        "cannot write {name}: its folder does not exist"
    );
    ensure!(!output.exists(), "cannot write {name}: it exists already");

    let mut command = launcher(has_gpu()?, None)?;
    command.args(["gguf", "--type", &args.dtype]);
    command
        .arg("--output")
        .arg(output)
        .args(["--", &args.model]);
    exit_on_failure(command.status()?);
    Ok(())
}

pub fn announce(on_gpu: bool) {
    if on_gpu {
        eprintln!("Running on this machine's AMD GPU.");
    } else {
        eprintln!(
            "Running on the simulator, not on an AMD GPU. Its speed says nothing of a GPU's."
        );
    }
}

/// Runs in the user's folder, where the paths in their arguments start.
fn launcher(on_gpu: bool, target: Option<&str>) -> Result<Command> {
    let mut command = cargo();
    if !on_gpu {
        command = simulated(&simulator_options(target))?;
        command.arg(cargo().get_program());
    }
    command.arg("run").args(BUILD).arg("--manifest-path");
    command.arg(checkout().join("Cargo.toml")).arg("--");
    Ok(command)
}

/// For a run whose time is nearly all the simulator's. The host's code is not optimized, and hiprtc
/// compiles only the kernels that the model uses, so that neither hipcc nor rocBLAS is installed.
fn quick_launcher(target: Option<&str>) -> Result<Command> {
    let mut build = cargo();
    build.args([
        "build",
        "--profile=quick",
        "--package=candle-rocm",
        "--manifest-path",
    ]);
    build.arg(checkout().join("Cargo.toml"));
    execute(build.env("CANDLE_ROCM_ARCH", "none").env_remove("HIPCC"))?;
    let mut command = simulated(&[&simulator_options(target)[..], &["--runtime"]].concat())?;
    command.arg(target_folder()?.join("quick/candle-rocm"));
    Ok(command)
}

fn simulator_options(target: Option<&str>) -> Vec<&str> {
    let arch = target.into_iter().flat_map(|target| ["--arch", target]);
    arch.chain(["--no-checks"]).collect()
}

/// A driver alone is not enough, so the program is asked to open the GPU. If it cannot, it says why.
pub fn has_gpu() -> Result<bool> {
    // Linux's driver, and WSL's.
    if !["/dev/kfd", "/dev/dxg"]
        .iter()
        .any(|node| Path::new(node).exists())
    {
        return Ok(false);
    }
    Ok(launcher(true, None)?
        .args(["run", "--probe"])
        .status()?
        .success())
}

/// The program has already said what went wrong.
pub fn exit_on_failure(status: ExitStatus) {
    if !status.success() {
        process::exit(status.code().unwrap_or(1));
    }
}

#[cfg(test)]
mod tests {
    use crate::Task;
    use clap::Parser;

    #[test]
    fn the_short_form_gives_way_to_the_users_options() {
        let given = ["--epochs", "1", "--length=9", "--eval-data=--batch-size"].map(String::from);
        assert_eq!(
            super::short_form(&given),
            ["--batch-size=1", "--save-every=1"]
        );
    }

    #[test]
    fn compare_takes_the_usual_words_for_yes_and_no() {
        let compares = |option| match Task::try_parse_from(["xtask", "run", option]) {
            Ok(Task::Run(args)) => Some(args.compare),
            _ => None,
        };
        for yes in ["--compare", "--compare=1", "--compare=yes"] {
            assert_eq!(compares(yes), Some(true), "{yes}");
        }
        for no in [
            "--tokens=1",
            "--compare=0",
            "--compare=no",
            "--compare=False",
        ] {
            assert_eq!(compares(no), Some(false), "{no}");
        }
        assert_eq!(compares("--compare=perhaps"), None);
    }
}
