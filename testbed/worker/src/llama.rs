//! The model that the program runs, with and without `rocm`.

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{VarBuilder, VarMap};
use candle_transformers::models::llama::{Cache, Config, Llama};

/// A small Llama's logits after a prompt and after one more token, with the same weights always.
pub fn logits(device: &Device) -> Result<Vec<f32>> {
    let config = Config {
        hidden_size: 32,
        intermediate_size: 48,
        vocab_size: 50,
        num_hidden_layers: 2,
        num_attention_heads: 4,
        num_key_value_heads: 2,
        max_position_embeddings: 16,
        ..Config::config_7b_v2(false)
    };
    let model = Llama::load(weights(&config, device)?, &config)?;
    let mut cache = Cache::new(true, DType::F32, &config, device)?;
    let prompt = Tensor::new(&[[3u32, 41, 5, 9, 26, 5, 35, 8, 9, 7]], device)?;
    let first = model.forward(&prompt, 0, &mut cache)?;
    let second = model.forward(&first.argmax_keepdim(1)?, 10, &mut cache)?;
    assert!(second.device().same_device(device));
    Tensor::cat(&[first, second], 1)?.squeeze(0)?.to_vec1()
}

/// Candle cannot seed the CPU's generator, so the values come from one of our own.
fn weights(config: &Config, device: &Device) -> Result<VarBuilder<'static>> {
    let shapes = VarMap::new();
    Llama::load(
        VarBuilder::from_varmap(&shapes, DType::F32, &Device::Cpu),
        config,
    )?;
    let shapes = shapes.data().lock().unwrap();
    let tensors = shapes.iter().map(|(name, variable)| {
        let step = |state: u32, byte: u8| (state ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let mut state = name.bytes().fold(1, step);
        let values = (0..variable.elem_count()).map(|_| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            state as f32 / u32::MAX as f32 - 0.5
        });
        let tensor = Tensor::from_vec(values.collect(), variable.shape(), device)?;
        Ok((name.clone(), tensor))
    });
    let tensors = tensors.collect::<Result<_>>()?;
    Ok(VarBuilder::from_tensors(tensors, DType::F32, device))
}
