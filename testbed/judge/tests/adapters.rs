//! LoRA on a tiny Llama gives PEFT's stored answers. The model has grouped heads of 12 elements,
//! Llama 3's RoPE scaling and an output matrix of its own.

use anyhow::Result;
use candle_core::quantized::GgmlDType;
use candle_core::{DType, Device};
use finetune::adapter::Adapter;
use finetune::generate;
use finetune::llama::{shape_of, Llama};
use judge::adapters::{error, trainer, Stored, Tiny, TINY_B_SPREAD};
use model_files::convert::convert;
use model_files::folder::ModelFolder;
use model_files::source::Source;
use serde_json::{json, Value};
use tempfile::{tempdir, TempDir};

/// For sums in f32 that differ only in their order.
const BOUND: f32 = 2e-5;

/// As a folder, and in GGUF.
fn forms(tiny: &Tiny) -> Result<(TempDir, [Source; 2])> {
    let folder = tempdir()?;
    tiny.write(folder.path())?;
    let gguf = folder.path().join("tiny.gguf");
    convert(
        || Ok(ModelFolder(folder.path().into())),
        GgmlDType::F32,
        &gguf,
    )?;
    let sources = [Source::open(folder.path())?, Source::open(&gguf)?];
    Ok((folder, sources))
}

fn assert_steps_agree(device: &Device) -> Result<()> {
    let tiny = Stored::read()?.tiny;
    let (_folder, [folder, gguf]) = forms(&tiny)?;
    for (label, source, batch_size, activation_bytes) in [
        ("padded", &folder, 2, usize::MAX),
        ("accumulated and recomputed", &folder, 1, 0),
        // One layer's activations fit in the first two steps, and both in the third.
        ("GGUF", &gguf, 2, 230_000),
        ("more logits than exist at once", &folder, 64, 0),
    ] {
        let model = Llama::load(source, DType::F32, device)?;
        let mut trainer = trainer(model, TINY_B_SPREAD, batch_size)?;
        trainer.activation_bytes = activation_bytes;
        tiny.training
            .judge(label, trainer, batch_size.div_ceil(2), [BOUND; 2])?;
    }
    Ok(())
}

fn assert_adapters_agree(device: &Device) -> Result<()> {
    let tiny = Stored::read()?.tiny;
    let ((_folder, sources), adapter) = (forms(&tiny)?, tempdir()?);
    let tokens = &tiny.training.examples[0].tokens;
    assert_eq!(tiny.adapters.len(), 5);
    for (name, saved) in &tiny.adapters {
        saved.write(adapter.path())?;
        for source in &sources {
            let mut generator = generate::load(source, adapter.path(), DType::F32, device)?;
            let mut position = 0;
            for (end, expected) in (tokens.len() - 2..).zip(&saved.logits) {
                let error = error(&generator.read(&tokens[position..end])?, expected)?;
                assert!(error < BOUND, "{name}: {error}");
                position = end;
            }
        }
    }
    Ok(())
}

#[test]
fn steps_on_the_cpu() -> Result<()> {
    assert_steps_agree(&Device::Cpu)
}

#[test]
fn pefts_adapters_on_the_cpu() -> Result<()> {
    assert_adapters_agree(&Device::Cpu)
}

#[cfg(feature = "rocm")]
#[test]
fn steps_on_rocm() -> Result<()> {
    assert_steps_agree(&Device::new_rocm(0)?)
}

/// bf16 has 8 bits, so one rounding is off by up to 0.4%.
#[cfg(feature = "rocm")]
#[test]
fn steps_on_rocm_in_bf16() -> Result<()> {
    let tiny = Stored::read()?.tiny;
    let (_folder, [source, _]) = forms(&tiny)?;
    let model = Llama::load(&source, DType::BF16, &Device::new_rocm(0)?)?;
    tiny.training
        .judge("bf16", trainer(model, TINY_B_SPREAD, 2)?, 1, [8e-3, 3e-2])
}

#[cfg(feature = "rocm")]
#[test]
fn pefts_adapters_on_rocm() -> Result<()> {
    assert_adapters_agree(&Device::new_rocm(0)?)
}

#[test]
fn an_adapter_that_would_give_other_results_than_in_peft_is_refused() -> Result<()> {
    let refusal = |kind: &str, change: &dyn Fn(&mut judge::adapters::Saved), layers| {
        let mut tiny = Stored::read()?.tiny;
        let ((_folder, [source, _]), folder) = (forms(&tiny)?, tempdir()?);
        let saved = tiny.adapters.get_mut(kind).unwrap();
        change(saved);
        saved.write(folder.path())?;
        let mut shape = shape_of(&source)?;
        shape.layers = layers;
        let error = Adapter::load(folder.path(), &shape).err();
        anyhow::Ok(format!("{:#}", error.expect("a refusal")))
    };
    let assert_says = |message: String, says: &str| assert!(message.contains(says), "{message}");
    for (key, value) in [
        ("use_dora", Value::Bool(true)),
        ("modules_to_save", json!(["lm_head"])),
        ("rank_pattern", json!({ "q_proj": 2 })),
        ("alpha_pattern", json!({ "q_proj": 2 })),
        ("bias", json!("all")),
        ("init_lora_weights", json!("pissa")),
        ("peft_type", json!("IA3")),
        ("an_option_of_a_later_peft", json!(1)),
    ] {
        let message = refusal("all", &|saved| saved.config[key] = value.clone(), 2)?;
        assert_says(message, &format!("{key} is {value}"));
    }
    let head = "base_model.model.lm_head.lora_A.weight";
    assert_says(
        refusal(
            "all",
            &|saved| drop(saved.shapes.insert(head.into(), vec![4, 48])),
            2,
        )?,
        head,
    );
    assert_says(
        refusal("all", &|saved| saved.config["r"] = 8.into(), 2)?,
        "is [4, 48], and must be [8, 48]",
    );
    assert_says(
        refusal("all", &|saved| drop(saved.shapes.pop_last()), 2)?,
        "has no base_model",
    );
    assert_says(
        refusal("default targets", &|_| (), 3)?,
        "does not fit a model of 3 layers",
    );
    assert_says(
        refusal("default targets", &|_| (), 1)?,
        "layers.1.self_attn.q_proj.lora_A.weight is not",
    );
    Ok(())
}
