//! The part of the judge that needs no download, and runs in minutes.

use anyhow::Result;
use candle_core::{DType, Device};
use judge::{Case, Trial};

fn assert_ops_agree(device: &Device) -> Result<()> {
    let (passed, failures) = judge::ops::judge(device)?;
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(passed > 2000, "only {passed} trials ran");
    Ok(())
}

fn assert_models_agree(device: &Device, dtype: DType, takes: impl Fn(&Case) -> bool) -> Result<()> {
    let mut cases = Case::all()?;
    cases.retain(|case| case.facts.hub.is_none() && takes(case));
    assert!(!cases.is_empty());
    let failure = |case: &Case| {
        let error = Trial::new(case, dtype, device)
            .judge()
            .and_then(|verdict| verdict.check())
            .err()?;
        Some(format!("{} in {dtype:?}: {error:#}", case.name))
    };
    let failures: Vec<_> = cases.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

#[test]
fn ops_on_the_cpu() -> Result<()> {
    assert_ops_agree(&Device::Cpu)
}

#[test]
fn models_on_the_cpu_in_f32() -> Result<()> {
    // A model with no reference would be compared with itself.
    assert_models_agree(&Device::Cpu, DType::F32, |case| {
        !case.needs_gpu() && case.facts.reference.is_some()
    })
}

#[test]
fn models_on_the_cpu_in_f16() -> Result<()> {
    assert_models_agree(&Device::Cpu, DType::F16, |case| !case.needs_gpu())
}

#[test]
fn models_on_the_cpu_in_bf16() -> Result<()> {
    assert_models_agree(&Device::Cpu, DType::BF16, |case| !case.needs_gpu())
}

#[cfg(feature = "rocm")]
mod rocm {
    use super::*;

    #[test]
    fn ops() -> Result<()> {
        assert_ops_agree(&Device::new_rocm(0)?)
    }

    /// `make test-models` counts those of every decoder.
    #[test]
    fn launches_per_layer() -> Result<()> {
        let (device, cases) = (Device::new_rocm(0)?, Case::all()?);
        for (name, batch, most) in [
            ("quantized_gemma3", 1, 10.),
            ("quantized_qwen3_moe", 1, 12.),
            ("quantized_llama", 4, 11.),
        ] {
            let case = cases.iter().find(|case| case.name == name).unwrap();
            let launches = case.launches_per_layer(batch, &device)?;
            assert!(launches <= most, "{name}: {launches}");
        }
        Ok(())
    }

    /// A model of each kind. `make test-models` runs them all.
    #[test]
    fn models() -> Result<()> {
        let device = Device::new_rocm(0)?;
        let halves = ["bert", "qwen2", "t5-overflow", "quantized_qwen3_moe"];
        assert_models_agree(&device, DType::F16, |case| halves.contains(&&*case.name))?;
        assert_models_agree(&device, DType::BF16, |case| {
            ["gemma2", "whisper"].contains(&&*case.name)
        })
    }
}
