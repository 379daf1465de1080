//! Decoders and state-space models.

use super::calls::{by_cache, by_offset, in_chunks, last, step, Outputs, Step};
use super::ggufs;
use crate::Trial;
use anyhow::Result;
use candle_core::{Module, Tensor};
use candle_transformers::models::*;
use serde_json::json;

/// For one whose caller holds the cache.
macro_rules! with_cache {
    ($load:expr, $cache:expr) => {{
        let mut cache = $cache?;
        step!(model = $load?, |ids, at| model.forward(ids, at, &mut cache))
    }};
}

pub fn run(t: &Trial) -> Result<Option<Outputs>> {
    let mut outputs = Outputs::new();
    for (name, (start, chunks)) in &t.case.facts.runs {
        if name != "long" || t.long_texts {
            let ids = t.ids(name)?;
            let step = load(t, ids.dim(0)?)?;
            outputs.insert(name.clone(), in_chunks(&ids, *start, chunks, step)?);
        }
    }
    Ok(Some(outputs).filter(|outputs| !outputs.is_empty()))
}

pub fn load(t: &Trial, batch: usize) -> Result<Step> {
    if t.case.facts.module.starts_with("quantized_") {
        return ggufs::load(t);
    }
    let (vb, dtype, device) = (t.weights()?, t.dtype, t.device);
    let layers = t.case.layers().unwrap_or_default();
    Ok(match &*t.case.facts.module {
        "mistral" => by_offset!(mistral::Model::new(&t.config()?, vb)),
        "mixtral" => by_offset!(mixtral::Model::new(&t.config()?, vb)),
        "qwen2_moe" => by_offset!(qwen2_moe::Model::new(&t.config()?, vb)),
        "phi3" => by_offset!(phi3::Model::new(&t.config()?, vb)),
        "olmo" => by_offset!(olmo::Model::new(&t.config()?, vb)),
        "olmo2" => by_offset!(olmo2::Model::new(&t.config()?, vb)),
        "stable_lm" => by_offset!(stable_lm::Model::new(&t.config()?, vb)),
        "starcoder2" => by_offset!(starcoder2::Model::new(&t.config()?, vb)),
        "helium" => by_offset!(helium::Model::new(&t.config()?, vb)),
        "yi" => by_offset!(yi::Model::new(&t.config()?, vb)),
        "qwen2" => by_offset!(qwen2::ModelForCausalLM::new(&t.config()?, vb)),
        "qwen3" => by_offset!(qwen3::ModelForCausalLM::new(&t.config()?, vb)),
        "qwen3_moe" => by_offset!(qwen3_moe::ModelForCausalLM::new(&t.config()?, vb)),
        "glm4_new" => by_offset!(glm4_new::ModelForCausalLM::new(&t.config()?, vb)),
        "gemma" => by_offset!(gemma::Model::new(t.flash, &t.config()?, vb)),
        "gemma2" => by_offset!(gemma2::Model::new(t.flash, &t.config()?, vb)),
        "gemma3" => by_offset!(gemma3::Model::new(t.flash, &t.config()?, vb)),
        "phi" => by_cache!(phi::Model::new(&t.config()?, vb)),
        "glm4" => by_cache!(glm4::Model::new(&t.config()?, vb)),
        "codegeex4_9b" => by_cache!(codegeex4_9b::Model::new(&t.config()?, vb)),
        "chatglm" => by_cache!(chatglm::Model::new(&t.config()?, vb)),
        "smollm3" => by_offset!(smol::smollm3::ModelForCausalLM::new(&t.config()?, vb)),
        "gemma4" => by_offset!(gemma4::text::TextModel::new(&t.config()?, vb)),
        "deepseek2" => by_offset!(deepseek2::DeepSeekV2::new(&t.config()?, vb)),
        "recurrent_gemma" => by_offset!(recurrent_gemma::Model::new(&t.config()?, vb.pp("model"))),
        "falcon" => by_cache!(falcon::Falcon::load(vb, t.config()?)),
        "mixformer" => by_cache!(mixformer::MixFormerSequentialForCausalLM::new_v2(
            &t.config()?,
            vb
        )),
        "mpt" => by_cache!(mpt::Model::new(&t.config()?, vb.pp("transformer"))),
        "bigcode" => by_offset!(bigcode::GPTBigCode::load(vb, bigcode_config(layers))),
        "llama" => {
            let config = t.config::<llama::LlamaConfig>()?.into_config(t.flash);
            with_cache!(
                llama::Llama::load(vb, &config),
                llama::Cache::new(true, dtype, &config, device)
            )
        }
        "granite" => {
            let config = t.config::<granite::GraniteConfig>()?.into_config(t.flash);
            with_cache!(
                granite::Granite::load(vb, &config),
                granite::Cache::new(true, dtype, &config, device)
            )
        }
        "granitemoehybrid" => {
            use granitemoehybrid::*;
            let config = t.config::<GraniteMoeHybridConfig>()?.into_config(t.flash);
            with_cache!(
                GraniteMoeHybrid::load(vb, &config),
                GraniteMoeHybridCache::new(true, dtype, &config, device)
            )
        }
        "lfm2" => {
            let config = t.config::<lfm2::Lfm2Config>()?.into_config(t.flash);
            with_cache!(
                lfm2::Model::new(&config, vb),
                lfm2::Cache::new(true, dtype, &config, device)
            )
        }
        "mamba" => {
            let config = t.config()?;
            let mut state = mamba::State::new(batch, &config, dtype, device)?;
            step!(
                model = mamba::Model::new(&config, vb.pp("backbone"))?,
                |ids, _| {
                    let mut next = |place| model.forward(&ids.get_on_dim(1, place)?, &mut state);
                    (1..ids.dim(1)?).fold(next(0), |earlier, place| earlier.and(next(place)))
                }
            )
        }
        "mamba2" => {
            let config = t.config()?;
            let mut state = mamba2::State::new(batch, &config, dtype, device)?;
            step!(
                model = mamba2::Model::new(&config, vb.pp("backbone"))?,
                |ids, _| {
                    match ids.dim(1)? {
                        1 => model.forward(&ids.squeeze(1)?, &mut state),
                        _ => last(model.forward_prefill(ids, &mut state, 4)?),
                    }
                }
            )
        }
        "csm" => csm_backbone(vb, layers)?,
        module => anyhow::bail!("nothing here calls {module}"),
    })
}

fn bigcode_config(layers: usize) -> bigcode::Config {
    bigcode::Config {
        vocab_size: 32,
        max_position_embeddings: 4096,
        num_hidden_layers: layers,
        hidden_size: 64,
        layer_norm_epsilon: 1e-5,
        n_inner: Some(96),
        num_attention_heads: 4,
        multi_query: true,
        use_cache: true,
    }
}

fn csm_backbone(vb: candle_nn::VarBuilder, layers: usize) -> Result<Step> {
    let config = serde_json::from_value(json!({
        "vocab_size": 32, "num_layers": layers, "num_heads": 4, "num_kv_heads": 2, "embed_dim": 64,
        "max_seq_len": 4096, "intermediate_dim": 96, "norm_eps": 1e-6, "rope_base": 5000.,
        "scale_factor": 8,
    }))?;
    let embed = candle_nn::embedding(32, 64, vb.pp("embed_tokens"))?;
    let head = candle_nn::linear_no_bias(64, 32, vb.pp("lm_head"))?;
    Ok(step!(
        model = csm::LlamaModel::new(&config, vb)?,
        |ids, at| { head.forward(&model.forward(&embed.forward(ids)?, at)?.contiguous()?) }
    ))
}
