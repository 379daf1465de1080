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
        case.facts.reference.is_some()
    })
}

#[test]
fn models_on_the_cpu_in_f16() -> Result<()> {
    assert_models_agree(&Device::Cpu, DType::F16, |_| true)
}

#[test]
fn models_on_the_cpu_in_bf16() -> Result<()> {
    assert_models_agree(&Device::Cpu, DType::BF16, |_| true)
}

#[cfg(feature = "rocm")]
mod rocm {
    use super::*;
    use candle_core::quantized::GgmlDType::{IQ4NL, IQ4XS, MXFP4};
    use candle_core::quantized::{gguf_file, QTensor};
    use candle_core::Tensor;

    #[test]
    fn ops() -> Result<()> {
        assert_ops_agree(&Device::new_rocm(0)?)
    }

    #[test]
    fn codebook_formats_have_the_values_of_the_gguf_package() -> Result<()> {
        let cpu = Device::Cpu;
        let (file, mut reader) = gguf_file::open(judge::stored::path("codebooks.gguf"))?;
        let mut read = |name: &str, device| file.tensor(&mut reader, name, device);
        let bits = |x: Tensor| -> Result<Vec<u32>> {
            Ok(x.flatten_all()?
                .to_vec1()?
                .into_iter()
                .map(f32::to_bits)
                .collect())
        };
        let gpu = Device::new_rocm(0)?;
        for (name, dtype) in [("IQ4_NL", IQ4NL), ("IQ4_XS", IQ4XS), ("MXFP4", MXFP4)] {
            let expected = bits(read(&format!("{name}.values"), &cpu)?.dequantize(&cpu)?)?;
            for device in [&cpu, &gpu] {
                let blocks = read(name, device)?;
                assert_eq!(blocks.dtype(), dtype);
                assert!(
                    bits(blocks.dequantize(device)?)? == expected,
                    "{name} on {device:?}"
                );
            }
        }
        let floats = read("floats", &cpu)?.dequantize(&cpu)?;
        assert!(QTensor::quantize(&floats, MXFP4)?.data()? == read("floats.MXFP4", &cpu)?.data()?);
        Ok(())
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
