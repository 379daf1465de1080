//! candle-transformers' models, with random weights.

use super::cases::{Case, Op};
use super::timing::Step;
use candle_core::{DType, Device, Result, Tensor, D};
use candle_nn::VarBuilder;
use candle_transformers::models::stable_diffusion::unet_2d;
use candle_transformers::models::{bert, llama, quantized_llama, quantized_qwen3};
use synthetic_gguf::{model_file, Decoder, RandomWeights};

fn decoder_of(case: &Case) -> Decoder {
    let [tokens, layers, width, hidden, vocabulary, heads, key_heads, head_width] =
        std::array::from_fn(|axis| case.shape[axis]);
    Decoder {
        tokens,
        layers,
        width,
        hidden,
        vocabulary,
        heads,
        key_heads,
        head_width,
    }
}

fn llama_config(sizes: &Decoder) -> llama::Config {
    llama::Config {
        hidden_size: sizes.width,
        intermediate_size: sizes.hidden,
        vocab_size: sizes.vocabulary,
        num_hidden_layers: sizes.layers,
        num_attention_heads: sizes.heads,
        num_key_value_heads: sizes.key_heads,
        max_position_embeddings: sizes.tokens.max(sizes.heads),
        tie_word_embeddings: true,
        ..llama::Config::config_7b_v2(false)
    }
}

pub fn step(case: &Case, device: &Device) -> Result<Step> {
    let weights = Box::new(RandomWeights::default());
    let weights = VarBuilder::from_backend(weights, case.dtype, device.clone());
    match case.op {
        Op::Bert => return embed(&case.shape, weights),
        Op::Unet => return denoise(&case.shape, weights),
        _ => {}
    }
    let sizes = decoder_of(case);
    let tokens = random_ids((1, sizes.tokens), sizes.vocabulary, device)?;
    match case.op {
        Op::FloatLlamaGenerate => {
            let config = llama_config(&sizes);
            let empty = llama::Cache::new(true, case.dtype, &config, device)?;
            let (model, mut cache) = (llama::Llama::load(weights, &config)?, empty.clone());
            Ok(generate(tokens, move |token, position| {
                if position == 0 {
                    cache = empty.clone();
                }
                model.forward(token, position, &mut cache)
            }))
        }
        Op::Qwen3Generate => {
            let (content, mut file) = model_file("qwen3", &sizes, case.weights)?;
            let mut model = quantized_qwen3::ModelWeights::from_gguf(content, &mut file, device)?;
            Ok(generate(tokens, move |token, position| {
                if position == 0 {
                    model.clear_kv_cache();
                }
                model.forward(token, position)
            }))
        }
        op => {
            let (content, mut file) = model_file("llama", &sizes, case.weights)?;
            let mut model = quantized_llama::ModelWeights::from_gguf(content, &mut file, device)?;
            Ok(match op {
                Op::LlamaPrompt => Box::new(move || model.forward(&tokens, 0)),
                _ => generate(tokens, move |token, position| {
                    model.forward(token, position)
                }),
            })
        }
    }
}

fn random_ids(shape: (usize, usize), limit: usize, device: &Device) -> Result<Tensor> {
    Tensor::rand(0f32, (limit - 1) as f32, shape, device)?.to_dtype(DType::U32)
}

/// As many greedy tokens as `tokens` has, from its first and an empty context.
fn generate(
    tokens: Tensor,
    mut forward: impl FnMut(&Tensor, usize) -> Result<Tensor> + 'static,
) -> Step {
    Box::new(move || {
        let mut token = tokens.narrow(1, 0, 1)?;
        for position in 0..tokens.dim(1)? {
            let next = forward(&token, position)?.argmax(D::Minus1)?;
            token = Tensor::from_vec(next.to_vec1::<u32>()?, (1, 1), tokens.device())?;
        }
        Ok(token)
    })
}

fn embed(shape: &[usize], weights: VarBuilder) -> Result<Step> {
    let [batch, tokens, layers, width, vocabulary] = std::array::from_fn(|axis| shape[axis]);
    let config = bert::Config {
        vocab_size: vocabulary,
        hidden_size: width,
        num_hidden_layers: layers,
        num_attention_heads: width / 32,
        intermediate_size: 4 * width,
        ..bert::Config::default()
    };
    let ids = random_ids((batch, tokens), vocabulary, weights.device())?;
    let (model, types) = (bert::BertModel::load(weights, &config)?, ids.zeros_like()?);
    Ok(Box::new(move || model.forward(&ids, &types, None)?.mean(1)))
}

fn denoise(shape: &[usize], weights: VarBuilder) -> Result<Step> {
    let [batch, side, channels, levels, tokens] = std::array::from_fn(|axis| shape[axis]);
    let block = |level: usize| unet_2d::BlockConfig {
        out_channels: channels << level.min(2).min(levels - 2),
        use_cross_attn: (level + 1 < levels).then_some(1),
        // Despite its name, this counts heads.
        attention_head_dim: 8,
    };
    let config = unet_2d::UNet2DConditionModelConfig {
        blocks: (0..levels).map(block).collect(),
        cross_attention_dim: 768,
        layers_per_block: levels / 2,
        ..Default::default()
    };
    let random = |shape: &[usize]| {
        Tensor::randn(0f32, 1., shape, weights.device())?.to_dtype(weights.dtype())
    };
    let (latents, text) = (
        random(&[batch, 4, side, side])?,
        random(&[batch, tokens, 768])?,
    );
    let model = unet_2d::UNet2DConditionModel::new(weights, 4, 4, false, config)?;
    Ok(Box::new(move || model.forward(&latents, 500., &text)))
}
