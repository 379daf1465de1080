//! Unedited models with real weights give on `Device::Rocm` what they give on the CPU.
//!
//! `make test-models` downloads the models, and names each one's folder in a variable.

use anyhow::{anyhow, Context, Result};
use candle_core::quantized::{gguf_file, GgmlDType};
use candle_core::{DType, Device, Module, Tensor};
use candle_rocm_demo::chat::prompt_tokens;
use candle_rocm_demo::convert::convert;
use candle_rocm_demo::folder::ModelFolder;
use candle_rocm_demo::gguf::GgufFile;
use candle_rocm_demo::llama::Generator;
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use candle_transformers::models::{resnet, t5, whisper};
use std::f32::consts::TAU;
use std::fs::File;
use tempfile::tempdir;

/// Of the largest expected magnitude: room for f32 sums in another order, and for no more.
const TOLERANCE: f32 = 1e-4;

fn folder(variable: &str) -> Result<ModelFolder> {
    let path = std::env::var_os(variable);
    let path = path.with_context(|| format!("{variable} is not set: run `make test-models`"))?;
    Ok(ModelFolder(path.into()))
}

fn assert_matches_cpu(name: &str, run: impl Fn(&Device) -> Result<Tensor>) -> Result<Tensor> {
    let (found, expected) = (run(&Device::new_rocm(0)?)?, run(&Device::Cpu)?);
    assert!(found.device().is_rocm());
    assert_eq!(found.dims(), expected.dims());
    let values = |tensor: &Tensor| tensor.flatten_all()?.to_vec1::<f32>();
    let (on_gpu, on_cpu) = (values(&found)?, values(&expected)?);
    assert!(on_gpu.iter().chain(&on_cpu).all(|x| x.is_finite()));
    let scale = on_cpu.iter().map(|x| x.abs()).fold(0., f32::max);
    let errors = on_gpu.iter().zip(&on_cpu).map(|(a, b)| (a - b).abs());
    let error = errors.fold(0., f32::max) / scale;
    println!("{name}: the largest error is {error:.1e} of the largest value");
    assert!(error <= TOLERANCE);
    Ok(found)
}

#[test]
fn smollm2_gives_the_cpus_16_greedy_tokens() -> Result<()> {
    let folder = folder("SMOLLM2_FOLDER")?;
    let prompt = prompt_tokens(
        &folder.chat_config()?,
        &folder.tokenizer()?,
        "Explain what a GPU is.",
    )?;
    let tokens = |device: &Device| -> Result<Vec<u32>> {
        let mut generator = Generator::load(&folder, DType::F32, device)?;
        Ok(generator.generate(&prompt, 16, |_| Ok(()))?.tokens)
    };
    let found = tokens(&Device::new_rocm(0)?)?;
    assert_eq!(found.len(), 16);
    assert_eq!(found, tokens(&Device::Cpu)?);
    Ok(())
}

const TEXT: &str =
    "The lighthouse stood at the end of a narrow road, and every evening its keeper \
    climbed the 112 steps to light the lamp. Ships that passed in the night knew the coast by it.";

/// After a prompt, which takes tiles, and then after each further token of the text.
fn logits_over(tokens: &[u32], mut generator: Generator) -> Result<Tensor> {
    const PROMPT: usize = 24;
    let mut steps = vec![generator.logits(&tokens[..PROMPT], 0)?];
    for position in PROMPT..tokens.len() {
        steps.push(generator.logits(&tokens[position..=position], position)?);
    }
    Ok(Tensor::stack(&steps, 0)?.to_device(&Device::Cpu)?)
}

fn root_mean_square(x: &Tensor) -> Result<f32> {
    Ok(x.sqr()?.mean_all()?.sqrt()?.to_scalar()?)
}

#[test]
fn quantized_smollm2_is_as_near_to_f32_as_on_the_cpu() -> Result<()> {
    let (folder, scratch) = (folder("SMOLLM2_FOLDER")?, tempdir()?);
    let tokens = folder.tokenizer()?.encode(TEXT, false);
    let tokens = tokens.map_err(|error| anyhow!(error))?.get_ids().to_vec();
    let exact = logits_over(&tokens, Generator::load(&folder, DType::F32, &Device::Cpu)?)?;
    let size = root_mean_square(&exact)?;
    // With a wrong file both would be far off, and so alike. These shares of the logits rule that out.
    for (dtype, share) in [(GgmlDType::Q8_0, 0.1), (GgmlDType::Q4_0, 0.5)] {
        let path = scratch.path().join(format!("{dtype:?}.gguf"));
        convert(&folder, dtype, &path)?;
        let file = GgufFile::open(&path)?;
        let distance = |device: &Device| {
            let logits = logits_over(&tokens, Generator::load_gguf(&file, device)?)?;
            root_mean_square(&(logits - &exact)?)
        };
        let (rocm, cpu) = (distance(&Device::new_rocm(0)?)?, distance(&Device::Cpu)?);
        println!("{dtype:?}: logits of RMS {size:.3} are off by {rocm:.4}; the CPU's by {cpu:.4}");
        assert!(cpu < share * size);
        assert!(rocm <= 1.1 * cpu);
    }
    Ok(())
}

/// The count is the whole process's, so no other test may run meanwhile.
#[test]
fn a_gguf_file_takes_its_own_size_in_gpu_memory() -> Result<()> {
    let (folder, scratch) = (folder("SMOLLM2_FOLDER")?, tempdir()?);
    let device = Device::new_rocm(0)?;
    let gpu = device.as_rocm_device()?.backend();
    gpu.set_exact_allocation(false);
    for dtype in [GgmlDType::Q8_0, GgmlDType::Q4_0] {
        let path = scratch.path().join(format!("{dtype:?}.gguf"));
        convert(&folder, dtype, &path)?;
        gpu.release_cached_memory()?;
        assert_eq!(gpu.memory_use().reserved, 0);
        let mut file = File::open(path)?;
        let content = gguf_file::Content::read(&mut file)?;
        let names = content.tensor_infos.keys();
        let tensors = names.map(|name| content.tensor(&mut file, name, &device));
        let _held = tensors.collect::<candle_core::Result<Vec<_>>>()?;
        device.synchronize()?;
        let (size, taken) = (file.metadata()?.len() as usize, gpu.memory_use().reserved);
        println!("{dtype:?}: a file of {size} bytes takes {taken}");
        assert!(taken.abs_diff(size) <= size * 3 / 100);
    }
    Ok(())
}

#[test]
fn smollm2_in_bf16_is_as_close_to_f32_with_flash_attention_as_without() -> Result<()> {
    /// bf16's rounding is chaotic: two equally exact computations differ by about this factor.
    const NOISE: f32 = 1.25;
    const STEPS: usize = 8;
    let folder = folder("SMOLLM2_FOLDER")?;
    let tokens = prompt_tokens(
        &folder.chat_config()?,
        &folder.tokenizer()?,
        "Explain what a GPU is.",
    )?;
    // A pass over the start of the text, and then its last tokens one at a time.
    let logits = |dtype, flash, device: &Device| -> Result<Tensor> {
        let config = serde_json::from_value::<LlamaConfig>(folder.config()?)?.into_config(flash);
        let model = Llama::load(folder.weights(dtype, device)?, &config)?;
        let mut cache = Cache::new(true, dtype, &config, device)?;
        let (mut steps, mut start) = (Vec::new(), 0);
        for end in tokens.len() - STEPS..=tokens.len() {
            let ids = Tensor::new(&tokens[start..end], device)?.unsqueeze(0)?;
            steps.push(model.forward(&ids, start, &mut cache)?);
            start = end;
        }
        Ok(Tensor::cat(&steps, 0)?.to_device(&Device::Cpu)?)
    };
    let (exact, gpu) = (
        logits(DType::F32, false, &Device::Cpu)?,
        Device::new_rocm(0)?,
    );
    let error = |flash| -> Result<f32> {
        let squares = (logits(DType::BF16, flash, &gpu)? - &exact)?.sqr()?;
        Ok(squares.mean_all()?.to_scalar::<f32>()?.sqrt())
    };
    let (with, without) = (error(true)?, error(false)?);
    println!("SmolLM2's RMS error in bf16: {with:.4} with flash attention, {without:.4} without");
    assert!(with <= NOISE * without);
    Ok(())
}

#[test]
fn resnet18_gives_the_cpus_logits() -> Result<()> {
    const SIDE: usize = 224;
    let folder = folder("RESNET18_FOLDER")?;
    // Off-centre rings, spaced differently in each colour.
    let pixel = |i: usize| {
        let (colour, y, x) = (i / (SIDE * SIDE), i / SIDE % SIDE, i % SIDE);
        let radius = (x as f32 - 90.).hypot(y as f32 - 130.);
        2. * (radius / (3 + 2 * colour) as f32).sin()
    };
    let image: Vec<f32> = (0..3 * SIDE * SIDE).map(pixel).collect();
    assert_matches_cpu("ResNet-18", |device| {
        let model = resnet::resnet18(1000, folder.weights(DType::F32, device)?)?;
        Ok(model.forward(&Tensor::from_slice(&image, (1, 3, SIDE, SIDE), device)?)?)
    })?;
    Ok(())
}

#[test]
fn whisper_tiny_encodes_a_clip_as_the_cpu_does() -> Result<()> {
    const SAMPLES: usize = 2 * whisper::SAMPLE_RATE;
    let folder = folder("WHISPER_TINY_FOLDER")?;
    let config: whisper::Config = serde_json::from_value(folder.config()?)?;
    // A voice-like sound: twenty harmonics of a rising pitch, in three syllables a second.
    let sample = |i: usize| {
        let time = i as f32 / whisper::SAMPLE_RATE as f32;
        let phase = TAU * (110. + 20. * time) * time;
        let voice: f32 = (1..=20).map(|k| (k as f32 * phase).sin() / k as f32).sum();
        0.2 * voice * (TAU * 1.5 * time).sin().abs()
    };
    let clip: Vec<f32> = (0..SAMPLES).map(sample).collect();
    let bins = config.num_mel_bins;
    let mel = whisper::audio::pcm_to_mel(&config, &clip, &mel_filters(bins));
    assert_matches_cpu("Whisper-tiny's encoder", |device| {
        let weights = folder.weights(DType::F32, device)?;
        let mut model = whisper::model::Whisper::load(&weights, config.clone())?;
        let padded = Tensor::from_slice(&mel, (1, bins, mel.len() / bins), device)?;
        let frames = padded.narrow(2, 0, SAMPLES / whisper::HOP_LENGTH)?;
        Ok(model.encoder.forward(&frames, true)?)
    })?;
    Ok(())
}

/// Triangles of unit area, evenly spaced in mels up to the Nyquist frequency.
fn mel_filters(bins: usize) -> Vec<f32> {
    let rate = whisper::SAMPLE_RATE as f32;
    let edge = |i: usize| 700. * ((1. + rate / 1400.).powf(i as f32 / (bins + 1) as f32) - 1.);
    let triangle = |bin: usize| {
        let (low, peak, high) = (edge(bin), edge(bin + 1), edge(bin + 2));
        (0..=whisper::N_FFT / 2).map(move |k| {
            let hertz = k as f32 * rate / whisper::N_FFT as f32;
            let height = ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak));
            height.max(0.) * 2. / (high - low)
        })
    };
    (0..bins).flat_map(triangle).collect()
}

#[test]
fn t5_small_translates_as_the_cpu_does() -> Result<()> {
    let folder = folder("T5_SMALL_FOLDER")?;
    let config: t5::Config = serde_json::from_value(folder.config()?)?;
    let tokenizer = folder.tokenizer()?;
    let prompt = tokenizer.encode("translate English to German: The house is small.", true);
    let prompt = prompt.map_err(|error| anyhow!(error))?;
    let logits = assert_matches_cpu("T5-small", |device| {
        let weights = folder.weights(DType::F32, device)?;
        let mut model = t5::T5ForConditionalGeneration::load(weights, &config)?;
        let encoded = model.encode(&Tensor::new(prompt.get_ids(), device)?.unsqueeze(0)?)?;
        let mut token = Tensor::new(&[[config.pad_token_id as u32]], device)?;
        let mut steps = Vec::new();
        for _ in 0..5 {
            let logits = model.decode(&token, &encoded)?;
            token = logits.argmax_keepdim(1)?;
            steps.push(logits);
        }
        Ok(Tensor::cat(&steps, 0)?)
    })?;
    let text = tokenizer.decode(&logits.argmax(1)?.to_vec1()?, true);
    assert_eq!(text.map_err(|error| anyhow!(error))?, "Das Haus ist klein.");
    Ok(())
}
