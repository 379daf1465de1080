//! Packs programs and the NVIDIA bridge into a folder that runs on a machine with an NVIDIA GPU
//! and no Rust. See docs/nvidia-bridge.md.

mod baseline;
mod folder;
mod minilm;
mod nvcc;

use crate::paths::checkout;
use crate::process::cargo;
use anyhow::{ensure, Context, Result};
use folder::{Content, Folder};
use nvcc::Toolkit;
use std::path::PathBuf;
use std::process::Stdio;

const PACKAGES: [&str; 7] = [
    "attention-tests",
    "gradient-tests",
    "judge",
    "candle-core",
    "candle-nn",
    "candle-rocm",
    "nvidia-bridge",
];

#[derive(clap::Args)]
pub struct Args {
    /// Add a binary
    #[arg(long, value_name = "NAME")]
    bin: Vec<String>,
    /// Add an integration test
    #[arg(long, value_name = "NAME")]
    test: Vec<String>,
    /// Add an example
    #[arg(long, value_name = "NAME")]
    example: Vec<String>,
    /// Add `compare`, which runs the op benchmark beside Candle's CUDA backend and PyTorch
    #[arg(long)]
    compare: bool,
    /// Add `race`, which times generation and prompts beside llama.cpp
    #[arg(long)]
    race: bool,
    /// Add `torch_race`, which times image and speech models beside PyTorch
    #[arg(long)]
    torch_race: bool,
    /// Add `train_race`, which times training steps beside PyTorch
    #[arg(long)]
    train_race: bool,
    /// Add the `minilm` example, and its model as data/minilm
    #[arg(long)]
    minilm: bool,
    /// Add a file under data/
    #[arg(long, value_name = "FILE")]
    data: Vec<PathBuf>,
    /// The GPU to compile for
    #[arg(long, default_value = "sm_90", value_parser = compute_capability)]
    arch: u32,
}

fn compute_capability(arch: &str) -> Result<u32> {
    let number = arch.strip_prefix("sm_").and_then(|n| n.parse().ok());
    number.context("expected an NVIDIA target, such as sm_90")
}

/// What cargo built.
struct Artifact {
    name: String,
    file: PathBuf,
}

pub fn run(mut args: Args) -> Result<()> {
    for file in &args.data {
        ensure!(file.is_file(), "{} is not a file", file.display());
    }
    if args.compare {
        args.bin.push("candle-rocm".into());
    }
    if args.race {
        args.example.push("gguf_speed".into());
    }
    if args.torch_race {
        args.example.push("model_speed".into());
    }
    if args.train_race {
        args.example.push("train_speed".into());
    }
    if args.minilm {
        args.example.push("minilm".into());
    }
    let toolkit = Toolkit::install()?;
    let artifacts = build(&args)?;

    let mut folder = Folder::create(args.arch)?;
    for Artifact { name, file } in &artifacts {
        match name.as_str() {
            "nvidia_bridge" => folder.add("lib/libnvidia_bridge.so", file, Content::Program)?,
            name => folder.add(&format!("bin/{name}"), file, Content::Program)?,
        }
        if args.minilm && name == "minilm" {
            minilm::add_model(&mut folder, file)?;
        }
    }
    if args.compare {
        let program = baseline::build(&toolkit, args.arch)?;
        folder.add("bin/cuda-baseline", &program, Content::LastingProgram)?;
        for script in ["compare", "peak_memory", "torch_bench"] {
            folder.add(&format!("bin/{script}"), &python(script), Content::Data)?;
        }
    }
    if args.race {
        folder.add("bin/race", &python("race"), Content::Data)?;
        folder.add("bin/random_gguf.py", &python("random_gguf"), Content::Data)?;
    }
    if args.torch_race {
        folder.add("bin/torch_race", &python("torch_race"), Content::Data)?;
    }
    if args.train_race {
        folder.add("bin/train_race", &python("train_race"), Content::Data)?;
    }
    for file in &args.data {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        folder.add(&format!("data/{name}"), file, Content::Data)?;
    }
    folder.finish()
}

fn python(script: &str) -> PathBuf {
    checkout().join(format!("testbed/nvidia/bench/{script}.py"))
}

fn build(args: &Args) -> Result<Vec<Artifact>> {
    let mut cargo = cargo();
    cargo
        .current_dir(checkout())
        .env("HIPCC", checkout().join("testbed/nvidia/hipcc"))
        .env("CANDLE_ROCM_ARCH", format!("sm_{}", args.arch))
        .args(["build", "--release", "--target-dir", "target/nvidia"])
        .arg("--message-format=json-render-diagnostics")
        // The packages, features and one test are always the same, so cargo gives the
        // dependencies the same features whatever else is asked for, and builds them once.
        .args(PACKAGES.map(|package| format!("-p={package}")))
        .arg("--features=candle-rocm/rocm,gradient-tests/rocm,judge/rocm,nvidia-bridge/gpu-tests")
        .arg("--features=candle-core/rocm-large-tests,attention-tests/rocm-large-tests")
        .args(["--lib", "--test=bridge"])
        .args(args.bin.iter().map(|name| format!("--bin={name}")))
        .args(args.test.iter().map(|name| format!("--test={name}")))
        .args(args.example.iter().map(|name| format!("--example={name}")));
    let output = cargo
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "the build failed");

    let wanted = [&args.bin[..], &args.test, &args.example, &["bridge".into()]].concat();
    let mut artifacts = Vec::new();
    for message in serde_json::Deserializer::from_slice(&output.stdout).into_iter() {
        let message: serde_json::Value = message?;
        let name = message["target"]["name"].as_str().unwrap_or_default();
        let mut files = message["filenames"].as_array().into_iter().flatten();
        let file = match name {
            "nvidia_bridge" => files.find_map(|f| f.as_str().filter(|f| f.ends_with(".so"))),
            _ if wanted.iter().any(|w| w == name) => message["executable"].as_str(),
            _ => None,
        };
        artifacts.extend(file.map(|file| Artifact {
            name: name.into(),
            file: file.into(),
        }));
    }
    Ok(artifacts)
}
