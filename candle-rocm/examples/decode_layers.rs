//! `decode_layers LAYERS TOKENS` decodes with layers of a 7B Llama in Q4_0, for the simulator's
//! `--stats` to count.

use anyhow::{Context, Result};
use candle_core::quantized::GgmlDType;
use candle_core::{Device, Tensor};
use candle_transformers::models::quantized_llama::ModelWeights;
use synthetic_gguf::{model_file, Decoder};

fn main() -> Result<()> {
    let argument = |at| -> Result<usize> {
        let text = std::env::args().nth(at);
        Ok(text
            .context("usage: decode_layers LAYERS TOKENS")?
            .parse()?)
    };
    let sizes = Decoder {
        layers: argument(1)?,
        tokens: argument(2)?,
        width: 4096,
        hidden: 11008,
        vocabulary: 16,
        heads: 32,
        key_heads: 32,
        head_width: 128,
    };
    let device = Device::best_rocm()?;
    let (content, mut file) = model_file("llama", &sizes, GgmlDType::Q4_0)?;
    let mut model = ModelWeights::from_gguf(content, &mut file, &device)?;
    for position in 0..sizes.tokens {
        let logits = model.forward(&Tensor::new(&[[1u32]], &device)?, position)?;
        logits.to_vec2::<f32>()?;
    }
    Ok(())
}
