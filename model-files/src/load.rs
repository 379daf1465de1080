//! Candle's model for each architecture, from a folder and from a GGUF file.

use crate::architecture::Architecture::*;
use crate::decoder::{boxed, Decoder};
use crate::folder::ModelFolder;
use crate::gguf::GgufFile;
use anyhow::Result;
use candle_core::quantized::gguf_file;
use candle_core::{DType, Device};
use candle_transformers::models::*;

pub fn folder(folder: &ModelFolder, dtype: DType, device: &Device) -> Result<Box<dyn Decoder>> {
    let (settings, weights) = (folder.settings()?, folder.decoder_weights(dtype, device)?);
    Ok(match settings.architecture {
        Llama => {
            let config = folder.llama_config()?;
            let cache = llama::Cache::new(true, dtype, &config, device)?;
            let model = llama::Llama::load(weights, &config)?;
            boxed((model, cache), |(model, cache), ids, position| {
                model.forward(ids, position, cache)
            })
        }
        Mistral => boxed(
            mistral::Model::new(&settings.parse()?, weights)?,
            mistral::Model::forward,
        ),
        Qwen2 => boxed(
            qwen2::ModelForCausalLM::new(&settings.parse()?, weights)?,
            qwen2::ModelForCausalLM::forward,
        ),
        Qwen3 => boxed(
            qwen3::ModelForCausalLM::new(&settings.parse()?, weights)?,
            qwen3::ModelForCausalLM::forward,
        ),
        Qwen3Moe => boxed(
            qwen3_moe::ModelForCausalLM::new(&settings.parse()?, weights)?,
            qwen3_moe::ModelForCausalLM::forward,
        ),
        Gemma3 => {
            let (config, factor) = settings.gemma3()?;
            let model = gemma3::Model::with_linear_rope(false, &config, factor, weights)?;
            boxed(model, gemma3::Model::forward)
        }
        Phi3 => boxed(
            phi3::Model::new(&settings.parse()?, weights)?,
            phi3::Model::forward,
        ),
    })
}

pub fn gguf(file: &GgufFile, device: &Device) -> Result<Box<dyn Decoder>> {
    let (header, reader) = gguf_file::open(file.path())?;
    let reader = &mut { reader };
    Ok(match file.architecture() {
        Llama | Mistral => boxed(
            quantized_llama::ModelWeights::from_gguf(header, reader, device)?,
            quantized_llama::ModelWeights::forward,
        ),
        Qwen2 => boxed(
            quantized_qwen2::ModelWeights::from_gguf(header, reader, device)?,
            quantized_qwen2::ModelWeights::forward,
        ),
        Qwen3 => boxed(
            quantized_qwen3::ModelWeights::from_gguf(header, reader, device)?,
            quantized_qwen3::ModelWeights::forward,
        ),
        Qwen3Moe => boxed(
            quantized_qwen3_moe::GGUFQWenMoE::from_gguf(header, reader, device, DType::F32)?,
            quantized_qwen3_moe::GGUFQWenMoE::forward,
        ),
        Gemma3 => boxed(
            quantized_gemma3::ModelWeights::from_gguf(header, reader, device)?,
            quantized_gemma3::ModelWeights::forward,
        ),
        Phi3 => boxed(
            quantized_phi3::ModelWeights::from_gguf(false, header, reader, device)?,
            quantized_phi3::ModelWeights::forward,
        ),
    })
}
