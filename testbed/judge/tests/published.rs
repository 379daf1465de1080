//! SmolLM2's published weights, in each form that people have them in.
//!
//! `make test-models` has `reference/forms.py` write the forms, and names their folder.

use anyhow::{anyhow, Result};
use candle_core::quantized::{gguf_file, GgmlDType};
use candle_core::{DType, Device, Tensor};
use judge::published::{given, smollm2, SMOLLM2};
use model_files::chat::{prompt_tokens, Template};
use model_files::convert::convert;
use model_files::generate::Generator;
use model_files::gguf::GgufFile;
use model_files::source::Source;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Command;
use tempfile::tempdir;

#[derive(Deserialize)]
struct Answers {
    prompt: String,
    /// The greedy text after each number of tokens.
    texts: Vec<String>,
    vocabularies: BTreeMap<String, BTreeMap<String, Vec<u32>>>,
}

fn answers() -> Result<Answers> {
    Ok(serde_json::from_slice(&fs::read(
        given("JUDGE_FORMS")?.join("answers.json"),
    )?)?)
}

#[test]
fn the_command_gives_transformers_greedy_text_from_every_form() -> Result<()> {
    let (answers, forms) = (answers()?, given("JUDGE_FORMS")?);
    let written = ["saved", "whole.gguf", "split-00001-of-00003.gguf"].map(|name| forms.join(name));
    for model in [SMOLLM2.into()].iter().chain(&written) {
        for (place, count) in [(None, 12), (Some("--cpu"), 48)] {
            let mut run = Command::new(given("JUDGE_PROGRAM")?);
            run.arg("run").arg(model).args(place);
            let output = run
                .args(["--prompt", &answers.prompt, "--tokens", &count.to_string()])
                .output()?;
            assert!(output.status.success(), "{output:?}");
            let text = String::from_utf8(output.stdout)?;
            assert_eq!(text, format!("{}\n", answers.texts[count]), "{run:?}");
        }
        println!("{}: Transformers' text", model.display());
    }
    Ok(())
}

#[test]
fn vocabularies_in_llama_cpps_layout_give_the_models_own_tokens() -> Result<()> {
    for (kind, texts) in answers()?.vocabularies {
        let file = GgufFile::open(&given("JUDGE_FORMS")?.join(format!("{kind}.gguf")))?;
        let tokenizer = file.tokenizer()?;
        let template = file.template(&tokenizer)?;
        for (text, expected) in texts {
            let found = prompt_tokens(&tokenizer, template.as_ref(), &text, Template::render_all)?;
            assert_eq!(found, expected, "{kind}: {text:?}");
        }
    }
    Ok(())
}

const TEXT: &str =
    "The lighthouse stood at the end of a narrow road, and every evening its keeper \
    climbed the 112 steps to light the lamp. Ships that passed in the night knew the coast by it.";

/// After a prompt, which takes tiles, and then after each further token of the text.
fn logits_over(tokens: &[u32], mut generator: Generator) -> Result<Tensor> {
    const PROMPT: usize = 24;
    let mut steps = vec![generator.read(&tokens[..PROMPT])?];
    for &token in &tokens[PROMPT..] {
        steps.push(generator.read(&[token])?);
    }
    Ok(Tensor::stack(&steps, 0)?.to_device(&Device::Cpu)?)
}

fn root_mean_square(x: &Tensor) -> Result<f32> {
    Ok(x.sqr()?.mean_all()?.sqrt()?.to_scalar()?)
}

#[test]
fn quantized_smollm2_is_as_near_to_f32_as_on_the_cpu() -> Result<()> {
    let (folder, scratch) = (smollm2()?, tempdir()?);
    let tokens = folder.tokenizer()?.encode(TEXT, false);
    let tokens = tokens.map_err(|error| anyhow!(error))?.get_ids().to_vec();
    let exact = logits_over(
        &tokens,
        Source::Folder(folder).load(DType::F32, &Device::Cpu)?,
    )?;
    let size = root_mean_square(&exact)?;
    // With a wrong file both would be far off, and so alike. These shares of the logits rule that out.
    for (dtype, share) in [(GgmlDType::Q8_0, 0.1), (GgmlDType::Q4_0, 0.5)] {
        let path = scratch.path().join(format!("{dtype:?}.gguf"));
        convert(smollm2, dtype, &path)?;
        let file = Source::open(&path)?;
        let distance = |device: &Device| {
            let logits = logits_over(&tokens, file.load(DType::F32, device)?)?;
            root_mean_square(&(logits - &exact)?)
        };
        let (rocm, cpu) = (distance(&Device::new_rocm(0)?)?, distance(&Device::Cpu)?);
        println!("{dtype:?}: logits of RMS {size:.3} are off by {rocm:.4}; the CPU's by {cpu:.4}");
        assert!(cpu < share * size);
        assert!(rocm <= 1.1 * cpu);
    }
    Ok(())
}

/// The count is the whole process's, so no other test may run meanwhile.
#[test]
fn a_gguf_file_takes_its_own_size_in_gpu_memory() -> Result<()> {
    let scratch = tempdir()?;
    let device = Device::new_rocm(0)?;
    let gpu = device.as_rocm_device()?;
    gpu.set_exact_allocation(false);
    for dtype in [GgmlDType::Q8_0, GgmlDType::Q4_0] {
        let path = scratch.path().join(format!("{dtype:?}.gguf"));
        convert(smollm2, dtype, &path)?;
        gpu.release_cached_memory()?;
        assert_eq!(gpu.memory_use().reserved, 0);
        let mut file = File::open(path)?;
        let content = gguf_file::Content::read(&mut file)?;
        let names = content.tensor_infos.keys();
        let tensors = names.map(|name| content.tensor(&mut file, name, &device));
        let _held = tensors.collect::<candle_core::Result<Vec<_>>>()?;
        device.synchronize()?;
        let (size, taken) = (file.metadata()?.len() as usize, gpu.memory_use().reserved);
        println!("{dtype:?}: a file of {size} bytes takes {taken}");
        assert!(taken.abs_diff(size) <= size * 3 / 100);
    }
    Ok(())
}
