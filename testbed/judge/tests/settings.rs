//! Settings and files that would give a wrong answer are errors that name the cause.

use anyhow::Result;
use candle_core::quantized::gguf_file::{self, Content};
use candle_core::{DType, Device};
use judge::{Case, Trial};
use serde_json::json;
use std::io::Cursor;

fn trial(case: &Case) -> Trial<'_> {
    Trial::new(case, DType::F32, &Device::Cpu)
}

fn named(name: &str) -> Result<Case> {
    let case = Case::all()?.into_iter().find(|case| case.name == name);
    Ok(case.expect(name))
}

fn assert_refused(trial: Trial, says: &str) {
    let name = &trial.case.name;
    let message = format!("{:#}", trial.judge().expect_err(name));
    assert!(message.contains(says), "{name}: {message}");
}

/// Those that take their settings from the file.
fn gguf_cases() -> Result<Vec<Case>> {
    let mut cases = Case::all()?;
    cases.retain(|case| !case.facts.metadata.is_empty());
    assert!(cases.len() > 10);
    Ok(cases)
}

#[test]
fn a_file_that_ends_within_its_output_matrix_is_not_a_tied_model() -> Result<()> {
    const OUTPUT: &str = "output.weight";
    for case in &gguf_cases()? {
        let mut file = Cursor::new(trial(case).gguf_bytes()?);
        let header = Content::read(&mut file)?;
        let mut names = Vec::from_iter(header.tensor_infos.keys().map(String::as_str));
        names.retain(|&name| name != OUTPUT);
        let read = |name: &&str| header.tensor(&mut file, name, &Device::Cpu);
        // The embeddings have the output's shape, and tied models have no other.
        let tensors = names
            .iter()
            .chain(&["token_embd.weight"])
            .map(read)
            .collect::<Result<Vec<_>, _>>()?;
        let tensors = Vec::from_iter(names.into_iter().chain([OUTPUT]).zip(&tensors));
        let metadata = Vec::from_iter(header.metadata.iter().map(|(key, value)| (&**key, value)));
        let mut whole = Cursor::new(Vec::new());
        gguf_file::write(&mut whole, &metadata, &tensors)?;
        let file = Some(&whole.get_ref()[..whole.get_ref().len() - 64]);
        assert_refused(
            Trial {
                file,
                ..trial(case)
            },
            OUTPUT,
        );
    }
    Ok(())
}

#[test]
fn metadata_that_cannot_be_honoured() -> Result<()> {
    for (name, value) in [
        ("block_count", json!(4_000_000_000u32)),
        ("attention.head_count", json!(0)),
        ("context_length", json!(4_000_000_000u32)),
        ("rope.scaling.type", json!("unheard-of")),
    ] {
        for mut case in gguf_cases()? {
            let key = format!(
                "{}.{name}",
                case.facts.metadata["general.architecture"]
                    .as_str()
                    .unwrap()
            );
            case.facts.metadata.insert(key.clone(), value.clone());
            assert_refused(trial(&case), &key);
        }
    }
    for mut case in gguf_cases()? {
        case.facts.metadata.insert("split.count".into(), json!(2));
        assert_refused(trial(&case), "split");
    }
    Ok(())
}

#[test]
fn no_decoder_ignores_a_scaling_that_it_lacks() -> Result<()> {
    let mut cases = Case::all()?;
    cases.retain(|case| {
        !case.facts.runs.is_empty() && case.facts.config["rope_parameters"]["rope_type"].is_string()
    });
    // Its config is not Transformers'.
    cases.retain(|case| case.name != "csm");
    assert!(cases.len() > 20);
    for mut case in cases {
        case.facts.config["rope_parameters"]["rope_type"] = json!("dynamic");
        assert_refused(trial(&case), "dynamic");
    }
    Ok(())
}

#[test]
fn settings_that_cannot_be_honoured() -> Result<()> {
    for (name, key, value) in [
        ("llama", "attention_bias", json!(true)),
        ("llama", "hidden_act", json!("gelu")),
        ("llama", "head_dim", json!(32)),
        ("llama", "num_attention_heads", json!(0)),
        ("llama", "num_hidden_layers", json!(4_000_000_000u32)),
        ("llama", "max_position_embeddings", json!(4_000_000_000u32)),
        ("mamba2", "time_step_limit", json!([0., 2.])),
        ("olmo2", "sliding_window", json!(4)),
        ("granite", "residual_multiplier", json!(0.5)),
    ] {
        let mut case = named(name)?;
        case.facts.config[key] = value;
        assert_refused(trial(&case), key);
    }
    Ok(())
}

#[test]
fn a_setting_that_is_left_out_has_transformers_default() -> Result<()> {
    for (name, key, default) in [
        ("mamba2", "time_step_limit", json!([0., 1e30])),
        ("t5", "feed_forward_proj", json!("relu")),
        ("gemma2", "attn_logit_softcapping", json!(50.)),
        ("gemma2", "final_logit_softcapping", json!(30.)),
    ] {
        let mut case = named(name)?;
        case.facts.config[key] = default;
        let expected = trial(&case).judge()?.error;
        case.facts.config.as_object_mut().unwrap().remove(key);
        assert_eq!(trial(&case).judge()?.error, expected, "{key}");
    }
    Ok(())
}
