//! `make run`, `make gguf` and `make test-models`: download models, convert them, and run them on
//! a GPU or the simulator.

use crate::paths::checkout;
use crate::process::{cargo, simulated};
use anyhow::{ensure, Context, Result};
use clap::builder::{ArgAction, BoolishValueParser};
use std::path::{self, Path, PathBuf};
use std::process::{self, Command, ExitStatus, Stdio};

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// Each tested model, and the variable in which `demo/tests/models.rs` expects its folder.
const TESTED: [(&str, &str); 4] = [
    ("SMOLLM2_FOLDER", SMOLLM2),
    ("RESNET18_FOLDER", "timm/resnet18.a1_in1k"),
    ("WHISPER_TINY_FOLDER", "openai/whisper-tiny"),
    ("T5_SMALL_FOLDER", "google-t5/t5-small"),
];
const BUILD: [&str; 3] = [
    "--release",
    "--package=candle-rocm-demo",
    "--features=rocm-flash-attn",
];

#[derive(clap::Args)]
pub struct Args {
    /// A Llama model: OWNER/NAME on huggingface.co, a folder, or a GGUF file
    #[arg(long, default_value = SMOLLM2)]
    model: String,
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
}

#[derive(clap::Args)]
pub struct ConvertArgs {
    /// A Llama model: OWNER/NAME on huggingface.co, or a folder
    #[arg(long, default_value = SMOLLM2)]
    model: String,
    /// The type of the matrices, such as q4_0 or q6k
    #[arg(long = "type", value_name = "TYPE", default_value = "q8_0")]
    dtype: String,
    /// The file to write, which must not exist
    #[arg(long)]
    output: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let model = fetch(&args.model)?;
    let on_gpu = args.simulate.is_none() && has_gpu()?;
    announce(on_gpu);
    let mut command = launcher(on_gpu, args.simulate.as_deref(), "run")?;
    command.args([
        "--bin=generate",
        "--",
        "--model",
        &model,
        "--dtype",
        &args.dtype,
    ]);
    command.args(args.prompt.map(|prompt| format!("--prompt={prompt}")));
    let tokens = args.tokens.or((!on_gpu).then_some(16));
    command.args(tokens.map(|tokens| format!("--tokens={tokens}")));
    command.args(args.compare.then_some("--compare"));
    exit_on_failure(command.status()?);
    Ok(())
}

/// It needs no GPU, but is started as `run` is, so that the two share one build.
pub fn convert(args: ConvertArgs) -> Result<()> {
    // The converter checks again, but only after a download and a build.
    let output = path::absolute(args.output)?;
    let (name, folder) = (output.display(), output.parent().unwrap_or(&output));
    ensure!(
        folder.is_dir(),
        "cannot write {name}: its folder does not exist"
    );
    ensure!(!output.exists(), "cannot write {name}: it exists already");
    let model = fetch(&args.model)?;
    let mut command = launcher(has_gpu()?, None, "run")?;
    command.args([
        "--bin=convert",
        "--",
        "--model",
        &model,
        "--type",
        &args.dtype,
    ]);
    command.arg("--output").arg(output);
    exit_on_failure(command.status()?);
    Ok(())
}

pub fn test_models() -> Result<()> {
    let on_gpu = has_gpu()?;
    announce(on_gpu);
    let mut command = launcher(on_gpu, None, "test")?;
    for (variable, model) in TESTED {
        command.env(variable, fetch(model)?);
    }
    command.args(["--test=models", "--", "--nocapture", "--test-threads=1"]);
    for fusion in ["on", "off"] {
        eprintln!("== fusion {fusion}");
        exit_on_failure(command.env("CANDLE_ROCM_FUSION", fusion).status()?);
    }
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

/// A cargo command on the demo crate.
fn launcher(on_gpu: bool, target: Option<&str>, subcommand: &str) -> Result<Command> {
    let mut command = cargo();
    if !on_gpu {
        let arch = target.into_iter().flat_map(|target| ["--arch", target]);
        command = simulated(&Vec::from_iter(arch.chain(["--no-checks"])))?;
        command.arg(cargo().get_program());
    }
    command.current_dir(checkout()).arg(subcommand).args(BUILD);
    Ok(command)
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
    let mut probe = cargo();
    probe.current_dir(checkout()).arg("run").args(BUILD);
    Ok(probe
        .args(["--bin=generate", "--", "--probe"])
        .status()?
        .success())
}

/// The folder or file that holds `model`, downloaded if need be.
pub fn fetch(model: &str) -> Result<String> {
    if Path::new(model).exists() {
        return Ok(path::absolute(model)?.to_string_lossy().into_owned());
    }
    ensure!(!model.ends_with(".gguf"), "there is no file {model}");
    let output = cargo()
        .args(["run", "--manifest-path"])
        .arg(checkout().join("demo/fetch-model/Cargo.toml"))
        .arg("--target-dir")
        .arg(checkout().join("target/fetch-model"))
        .args(["--", model])
        .stderr(Stdio::inherit())
        .output()
        .context("cannot start cargo")?;
    exit_on_failure(output.status);
    Ok(String::from_utf8(output.stdout)?.trim_end().to_owned())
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
