//! LoRA and QLoRA on SmolLM2's published weights, against PEFT.
//!
//! `make test-models` names the command and a Python that has PEFT. The tests of `steps` need
//! neither, nor a network if `JUDGE_SMOLLM2` and `JUDGE_SMOLLM2_Q4_0` name the folder and the file.

use anyhow::{Context, Result};
use candle_core::quantized::GgmlDType;
use candle_core::{DType, Device};
use finetune::data::{DataFile, Tokenization};
use finetune::generate;
use finetune::llama::Llama;
use judge::adapters::{error, trainer, Stored};
use judge::published::{given, smollm2, SMOLLM2};
use model_files::chat::Template;
use model_files::convert::convert;
use model_files::source::Source;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::{tempdir, TempDir};

fn folder() -> Result<PathBuf> {
    given("JUDGE_SMOLLM2").or_else(|_| Ok(smollm2()?.0))
}

fn q4_0(scratch: &TempDir) -> Result<PathBuf> {
    let path = scratch.path().join("q4_0.gguf");
    given("JUDGE_SMOLLM2_Q4_0").or_else(|_| convert(smollm2, GgmlDType::Q4_0, &path).map(|()| path))
}

mod steps {
    use super::*;

    fn lora(label: &str, device: &Device) -> Result<()> {
        let model = Llama::load(&Source::open(&folder()?)?, DType::F32, device)?;
        Stored::read()?
            .lora
            .judge(label, trainer(model, 0., 2)?, 1, [1e-4, 1e-3])
    }

    /// PyTorch multiplies exactly. The CPU and some GPUs round the activations to 8 bits.
    fn qlora(label: &str, device: &Device) -> Result<()> {
        let scratch = tempdir()?;
        let model = Llama::load(&Source::open(&q4_0(&scratch)?)?, DType::F32, device)?;
        let mut trainer = trainer(model, 0., 2)?;
        // As in a model that fills the GPU.
        trainer.activation_bytes = 0;
        Stored::read()?.qlora.judge(label, trainer, 1, [2e-2, 1e-1])
    }

    #[test]
    fn lora_on_the_cpu() -> Result<()> {
        lora("LoRA, CPU", &Device::Cpu)
    }

    #[test]
    fn lora_on_rocm() -> Result<()> {
        lora("LoRA, ROCm", &Device::new_rocm(0)?)
    }

    #[test]
    fn qlora_on_the_cpu() -> Result<()> {
        qlora("QLoRA, CPU", &Device::Cpu)
    }

    #[test]
    fn qlora_on_rocm() -> Result<()> {
        qlora("QLoRA, ROCm", &Device::new_rocm(0)?)
    }
}

#[test]
fn examples_have_transformers_tokens_and_masks() -> Result<()> {
    let stored = Stored::read()?;
    let lines = String::from_iter(stored.records.iter().map(|record| format!("{record}\n")));
    let file = DataFile::parse("records.jsonl", lines.as_bytes())?;
    let tokenization = Tokenization::new(&Source::open(&folder()?)?, 512, Template::render_all, 0)?;
    assert_eq!(tokenization.examples(&file)?, stored.lora.examples);
    Ok(())
}

fn stdout(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    assert!(output.status.success(), "{output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

/// Trains on the built-in examples. The held-out loss must fall to `share` of what it was, and PEFT
/// must give our logits from the adapter.
fn assert_command_learns(model: &Path, options: &str, share: f32, device: &Device) -> Result<()> {
    let adapter = tempdir()?;
    let mut finetune = Command::new(given("JUDGE_PROGRAM")?);
    finetune.arg("finetune").arg(model).args(options.split(' '));
    let log = stdout(finetune.arg("--output").arg(adapter.path()))?;
    let losses = log
        .lines()
        .filter_map(|line| line.split_once("held-out loss "));
    let losses = losses
        .map(|(_, loss)| loss.parse())
        .collect::<Result<Vec<f32>, _>>()?;
    println!("{} {options}: held-out losses {losses:?}", model.display());
    assert!(losses[losses.len() - 1] < share * losses[0], "{log}");

    let source = Source::open(&folder()?)?;
    let tokens = &Stored::read()?.lora.examples[0].tokens[..24];
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("reference/peft_logits.py");
    let mut python = Command::new(given("JUDGE_PYTHON")?);
    python
        .arg(script)
        .arg(SMOLLM2)
        .arg(adapter.path())
        .args(tokens.iter().map(u32::to_string));
    let expected: Vec<f32> =
        serde_json::from_str(&stdout(&mut python)?).context("PEFT's logits")?;
    let mut adapted = generate::load(&source, adapter.path(), DType::F32, device)?;
    let with = error(&adapted.read(tokens)?, &expected)?;
    let without = error(
        &source.load(DType::F32, &Device::Cpu)?.read(tokens)?,
        &expected,
    )?;
    println!(
        "  PEFT's logits differ from ours by {with:.1e}, and by {without:.1e} from the model's own"
    );
    assert!(with < 1e-4 && without > 1e-2);
    Ok(())
}

#[test]
fn the_command_learns_on_the_cpu() -> Result<()> {
    let scratch = tempdir()?;
    for model in [SMOLLM2.into(), q4_0(&scratch)?] {
        assert_command_learns(&model, "--cpu", 0.7, &Device::Cpu)?;
    }
    Ok(())
}

/// It is short enough for the simulator.
#[test]
fn the_command_learns_on_rocm() -> Result<()> {
    let (scratch, device) = (tempdir()?, Device::new_rocm(0)?);
    let options = "--steps=2 --batch-size=1 --hold-out=1 --learning-rate=1e-3";
    for model in [SMOLLM2.into(), q4_0(&scratch)?] {
        assert_command_learns(&model, options, 0.97, &device)?;
    }
    Ok(())
}
