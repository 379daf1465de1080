//! Other people's programs that our results are held to. Each is installed on first use.

use crate::paths::{checkout, testbed_cache};
use crate::process::execute;
use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// With PyTorch, Transformers and onnxruntime.
pub fn python() -> Result<Command> {
    // PyPI's PyTorch would bring gigabytes of CUDA with it.
    let conda = "python=3.11 pytorch-cpu=2.13 torchvision pip";
    let pip = "transformers==5.27.1 timm==1.0.32 diffusers==0.43.0 gguf==0.19.0 peft==0.22.0 \
        sentencepiece onnx onnxruntime pytest";
    let mut command = Command::new(environment("references", conda, pip)?.join("python"));
    command.current_dir(checkout()).arg("-B");
    Ok(command)
}

/// The folder of llama.cpp's programs and of docker-compose.
pub fn tools() -> Result<PathBuf> {
    environment("tools", "llama.cpp=*=cpu* docker-compose", "")
}

/// Its folder of programs.
fn environment(name: &str, conda: &str, pip: &str) -> Result<PathBuf> {
    let folder = testbed_cache()?.join(name);
    let (stamp, packages) = (folder.join("installed"), [conda, pip].join(" "));
    if fs::read_to_string(&stamp).ok().as_ref() != Some(&packages) {
        eprintln!("Installing {packages} in {}", folder.display());
        install(&folder, conda, pip)
            .with_context(|| format!("cannot install the {name}, which takes micromamba"))?;
        fs::write(stamp, packages)?;
    }
    Ok(folder.join("bin"))
}

fn install(folder: &Path, conda: &str, pip: &str) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    let mut create = Command::new("micromamba");
    create.args(["create", "--yes", "--quiet", "--override-channels"]);
    create.args(["--channel=conda-forge", "--prefix"]);
    execute(create.arg(folder).args(conda.split(' ')))?;
    if pip.is_empty() {
        return Ok(());
    }
    let mut python = Command::new(folder.join("bin/python"));
    execute(
        python
            .args(["-m", "pip", "install", "--quiet"])
            .args(pip.split(' ')),
    )
}
