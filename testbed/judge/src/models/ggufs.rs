//! Decoders that load GGUF files.

use super::calls::{by_cache, by_offset, step, Step};
use crate::Trial;
use anyhow::Result;
use candle_core::Tensor;
use candle_transformers::models::*;

pub fn load(t: &Trial) -> Result<Step> {
    let ((header, mut file), dtype, device) = (t.gguf()?, t.dtype, t.device);
    let file = &mut file;
    Ok(match t.case.facts.module.trim_start_matches("quantized_") {
        "llama" => by_offset!(quantized_llama::ModelWeights::from_gguf(
            header, file, device
        )),
        "qwen2" => by_offset!(quantized_qwen2::ModelWeights::from_gguf(
            header, file, device
        )),
        "qwen3" => by_offset!(quantized_qwen3::ModelWeights::from_gguf(
            header, file, device
        )),
        "gemma3" => by_offset!(quantized_gemma3::ModelWeights::from_gguf(
            header, file, device
        )),
        "phi" => by_offset!(quantized_phi::ModelWeights::from_gguf(header, file, device)),
        "lfm2" => by_offset!(quantized_lfm2::ModelWeights::from_gguf(
            header, file, device
        )),
        "phi3" => by_offset!(quantized_phi3::ModelWeights::from_gguf(
            t.flash, header, file, device
        )),
        "glm4" => by_offset!(quantized_glm4::ModelWeights::from_gguf(
            header, file, device, dtype
        )),
        "qwen3_moe" => by_offset!(quantized_qwen3_moe::GGUFQWenMoE::from_gguf(
            header, file, device, dtype
        )),
        "smollm3" => {
            let path = tempfile::NamedTempFile::new()?;
            std::fs::write(&path, file.get_ref())?;
            by_offset!(
                smol::quantized_smollm3::QuantizedModelForCausalLM::from_gguf(&path, device, false)
            )
        }
        "mistral" => by_offset!(quantized_mistral::Model::new(
            &t.config()?,
            t.quantized_weights()?
        )),
        "stable_lm" => by_offset!(quantized_stable_lm::Model::new(
            &t.config()?,
            t.quantized_weights()?
        )),
        "mixformer" => by_cache!(quantized_mixformer::MixFormerSequentialForCausalLM::new_v2(
            &t.config()?,
            t.quantized_weights()?
        )),
        module => anyhow::bail!("nothing here calls quantized_{module}"),
    })
}
