//! Unedited models: their launches, and their results beside the CPU's.

use crate::{agree, device, launches, values};
use anyhow::Result;
use candle_core::quantized::GgmlDType;
use candle_core::{DType, Device, Tensor};
use candle_nn::{VarBuilder, VarMap};
use candle_transformers::models::{bert, llama, quantized_llama, quantized_qwen3};
use synthetic_gguf::{model_file, Decoder};

const MOST_LAUNCHES_A_LAYER: u64 = 9;
/// Against the single ops, and against the CPU, which rounds its activations to bytes elsewhere.
const QUANTIZED: [f64; 2] = [1e-2, 4e-2];
const PROMPT: [u32; 3] = [5, 1, 7];

type Model = Box<dyn FnMut(&Tensor, usize) -> candle_core::Result<Tensor>>;

fn sizes(layers: usize, key_heads: usize) -> Decoder {
    Decoder {
        tokens: 8,
        layers,
        width: 64,
        hidden: 96,
        vocabulary: 16,
        heads: 4,
        key_heads,
        head_width: 16,
    }
}

/// The CPU's norms, and so these models, have no f64.
fn held_as(dtype: DType, device: &Device) -> DType {
    if device.is_cpu() {
        DType::F32
    } else {
        dtype
    }
}

/// A new GPU device draws the same weights. With variables, autograd would hold every intermediate.
fn with_constants<M>(
    dtype: DType,
    device: &Device,
    load: impl Fn(VarBuilder) -> candle_core::Result<M>,
) -> Result<M> {
    let variables = VarMap::new();
    load(VarBuilder::from_varmap(
        &variables,
        dtype,
        &crate::device(false),
    ))?;
    let variables = variables.data().lock().unwrap();
    let constants = variables
        .iter()
        .map(|(name, var)| (name.clone(), var.detach().to_device(&Device::Cpu).unwrap()));
    Ok(load(VarBuilder::from_tensors(
        constants.collect(),
        held_as(dtype, device),
        device,
    ))?)
}

/// The logits of two tokens after a prompt, and the second's launches. The first's may also
/// bring the prompt's cache into order.
fn decode(device: &Device, load: impl Fn(&Device) -> Result<Model>) -> Result<(Vec<f64>, u64)> {
    let mut model = load(device)?;
    values(&model(&Tensor::new(&[PROMPT], device)?, 0)?)?;
    let first = values(&model(&Tensor::new(&[[2u32]], device)?, PROMPT.len())?)?;
    let before = launches(device);
    let second = values(&model(&Tensor::new(&[[3u32]], device)?, PROMPT.len() + 1)?)?;
    Ok(([first, second].concat(), launches(device) - before))
}

/// Each is a sum of many terms, whose errors go by the typical result more than by its own.
fn assert_near(got: &[f64], on_cpu: &[f64], tolerance: f64) {
    let typical = on_cpu.iter().map(|value| value.abs()).sum::<f64>() / on_cpu.len() as f64;
    assert_eq!(got.len(), on_cpu.len());
    for (got, want) in got.iter().zip(on_cpu) {
        let bound = tolerance * (typical + want.abs());
        assert!((got - want).abs() <= bound, "{got}, and {want} on the CPU");
    }
}

/// Several layers make several stretches, so a cut that spoiled a fusion would show.
fn assert_few_launches(
    [tolerance, from_cpu]: [f64; 2],
    load: impl Fn(Decoder, &Device) -> Result<Model>,
) -> Result<()> {
    const LAYERS: usize = 7;
    for key_heads in [4, 1] {
        let run = |layers, fuses| {
            decode(&device(fuses), |device| {
                load(sizes(layers, key_heads), device)
            })
        };
        let ((_, fewer), (logits, more)) = (run(1, true)?, run(1 + LAYERS, true)?);
        let a_layer = (more - fewer).div_ceil(LAYERS as u64);
        println!("{key_heads} key heads: {a_layer} launches a layer");
        assert!(
            a_layer <= MOST_LAUNCHES_A_LAYER,
            "{a_layer} launches a layer"
        );
        agree(&logits, &run(1 + LAYERS, false)?.0, tolerance)?;
        let on_cpu = decode(&Device::Cpu, |device| {
            load(sizes(1 + LAYERS, key_heads), device)
        })?;
        assert_near(&logits, &on_cpu.0, from_cpu);
    }
    Ok(())
}

#[test]
fn a_quantized_llama_layer_takes_at_most_nine_launches() -> Result<()> {
    assert_few_launches(QUANTIZED, |sizes, device| {
        let (content, mut file) = model_file("llama", &sizes, GgmlDType::Q4_0)?;
        let mut model = quantized_llama::ModelWeights::from_gguf(content, &mut file, device)?;
        Ok(Box::new(move |tokens, position| {
            model.forward(tokens, position)
        }))
    })
}

#[test]
fn so_does_a_quantized_qwen3_layer() -> Result<()> {
    assert_few_launches(QUANTIZED, |sizes, device| {
        let (content, mut file) = model_file("qwen3", &sizes, GgmlDType::Q8_0)?;
        let mut model = quantized_qwen3::ModelWeights::from_gguf(content, &mut file, device)?;
        Ok(Box::new(move |tokens, position| {
            model.forward(tokens, position)
        }))
    })
}

#[test]
fn so_does_a_llama_layer_in_f16() -> Result<()> {
    assert_few_launches([2e-2; 2], |sizes, device| {
        let mut config = llama::Config::config_7b_v2(false);
        (config.hidden_size, config.intermediate_size) = (sizes.width, sizes.hidden);
        (config.num_attention_heads, config.num_key_value_heads) = (sizes.heads, sizes.key_heads);
        (config.vocab_size, config.num_hidden_layers) = (sizes.vocabulary, sizes.layers);
        (config.max_position_embeddings, config.tie_word_embeddings) = (sizes.tokens, true);
        let model = with_constants(DType::F16, device, |weights| {
            llama::Llama::load(weights, &config)
        })?;
        let dtype = held_as(DType::F16, device);
        let mut cache = llama::Cache::new(true, dtype, &config, device)?;
        Ok(Box::new(move |tokens, position| {
            model.forward(tokens, position, &mut cache)
        }))
    })
}

#[test]
fn a_bert_layer_on_a_short_text_takes_at_most_eight() -> Result<()> {
    const LAYERS: usize = 5;
    let embed = |layers, device: Device| -> Result<_> {
        let config = bert::Config {
            vocab_size: 16,
            hidden_size: 32,
            num_hidden_layers: layers,
            num_attention_heads: 2,
            intermediate_size: 48,
            ..bert::Config::default()
        };
        let model = with_constants(DType::F32, &device, |weights| {
            bert::BertModel::load(weights, &config)
        })?;
        let ids = Tensor::arange(0u32, 11, &device)?.unsqueeze(0)?;
        let (types, before) = (ids.zeros_like()?, launches(&device));
        let embeddings = values(&model.forward(&ids, &types, None)?)?;
        Ok((embeddings, launches(&device) - before))
    };
    let ((_, fewer), (embeddings, more)) =
        (embed(1, device(true))?, embed(1 + LAYERS, device(true))?);
    let a_layer = (more - fewer).div_ceil(LAYERS as u64);
    println!("{a_layer} launches a layer");
    assert!(a_layer <= 8, "{a_layer} launches a layer");
    assert_near(&embeddings, &embed(1 + LAYERS, Device::Cpu)?.0, 1e-4);
    agree(&embeddings, &embed(1 + LAYERS, device(false))?.0, 1e-4)
}
