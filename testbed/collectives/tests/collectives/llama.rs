//! The model of `llama_multiprocess`, against candle-transformers' Llama on one GPU.

use crate::{alone, connect, on_each};
use anyhow::Result;
use candle::rocm_backend::{Communicator, Compilation, Counters};
use candle::{DType, Device, Tensor};
use candle_nn::var_builder::ShardedSafeTensors;
use candle_nn::{VarBuilder, VarMap};
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use std::rc::Rc;
use tempfile::NamedTempFile;

const MAX_SEQ_LEN: usize = 4096;
const PROMPT: [u32; 11] = [1, 17, 250, 3, 99, 42, 7, 128, 64, 200, 5];
const STEPS: usize = 24;
/// The last steps, by when a plan has been compiled for each alignment of the cache's length.
const WARM_STEPS: u64 = 8;

#[allow(clippy::all, reason = "upstream's code")]
mod sharded {
    include!(concat!(env!("OUT_DIR"), "/model.rs"));
}

/// With the settings that upstream's example took no notice of.
fn config(layers: usize, is_tied: bool) -> LlamaConfig {
    let config = serde_json::json!({
        "hidden_size": 512, "intermediate_size": 1024, "vocab_size": 256, "num_hidden_layers": layers,
        "num_attention_heads": 8, "num_key_value_heads": 4, "max_position_embeddings": 64,
        "rms_norm_eps": 1e-3, "tie_word_embeddings": is_tied,
        "rope_scaling": {
            "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
            "original_max_position_embeddings": 16,
        },
    });
    serde_json::from_value(config).unwrap()
}

fn random_weights(config: &LlamaConfig) -> Result<NamedTempFile> {
    let (weights, mut rng) = (VarMap::new(), StdRng::seed_from_u64(0));
    let builder = VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu);
    Llama::load(builder, &config.clone().into_config(false))?;
    let mut all = Vec::from_iter(weights.data().lock().unwrap().clone());
    all.sort_by(|one, other| one.0.cmp(&other.0));
    for (_, weight) in all {
        let middle = if weight.rank() == 1 { 1. } else { 0. };
        let values = (0..weight.elem_count()).map(|_| middle + rng.random_range(-0.08f32..0.08));
        weight.set(&Tensor::from_iter(values, &Device::Cpu)?.reshape(weight.shape())?)?;
    }
    let file = NamedTempFile::new()?;
    weights.save(&file)?;
    Ok(file)
}

struct Generation {
    tokens: Vec<u32>,
    logits: Vec<Vec<f32>>,
    /// After each step.
    counters: Vec<Counters>,
}

impl Generation {
    fn greedy(
        device: &Device,
        mut forward: impl FnMut(&Tensor, usize) -> candle::Result<Tensor>,
    ) -> Result<Self> {
        let gpu = device.as_rocm_device()?;
        gpu.set_compilation(Compilation::AtOnce);
        let (mut tokens, mut logits, mut start) = (PROMPT.to_vec(), Vec::new(), 0);
        let mut counters = Vec::new();
        for _ in 0..STEPS {
            let input = Tensor::new(&tokens[start..], device)?.unsqueeze(0)?;
            let row: Vec<f32> = forward(&input, start)?.squeeze(0)?.to_vec1()?;
            let best = (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b]));
            start = tokens.len();
            counters.push(gpu.counters());
            tokens.push(best.unwrap() as u32);
            logits.push(row);
        }
        Ok(Self {
            tokens,
            logits,
            counters,
        })
    }

    fn warm(&self, count: fn(&Counters) -> u64) -> u64 {
        count(&self.counters[STEPS - 1]) - count(&self.counters[STEPS - 1 - WARM_STEPS as usize])
    }

    /// As a share of the largest logit.
    fn distance_from(&self, other: &Self) -> f32 {
        let (own, other) = (self.logits.concat(), other.logits.concat());
        assert!(own.iter().chain(&other).all(|logit| logit.is_finite()));
        let differences = own.iter().zip(&other).map(|(a, b)| (a - b).abs());
        differences.fold(0., f32::max) / other.iter().copied().fold(0., f32::max)
    }
}

fn on_one_gpu(config: &LlamaConfig, file: &NamedTempFile, dtype: DType) -> Result<Generation> {
    let (device, config) = (Device::new_rocm(0)?, config.clone().into_config(false));
    // SAFETY: nothing changes the file.
    let weights = unsafe { VarBuilder::from_mmaped_safetensors(&[file], dtype, &device)? };
    let (model, mut cache) = (
        Llama::load(weights, &config)?,
        Cache::new(true, dtype, &config, &device)?,
    );
    Generation::greedy(&device, |ids, start| model.forward(ids, start, &mut cache))
}

fn on_gpus(
    count: usize,
    config: &LlamaConfig,
    file: &NamedTempFile,
    dtype: DType,
) -> Result<Vec<Generation>> {
    sharded::check_shards(config, count)?;
    let generate = |rank: Communicator| {
        let device = rank.device().clone();
        let cache = sharded::Cache::new(dtype, config, &device)?;
        // SAFETY: nothing changes the file.
        let weights = unsafe { ShardedSafeTensors::var_builder(&[file], dtype, &device)? };
        let model = sharded::Llama::load(weights, &cache, config, Rc::new(rank))?;
        Generation::greedy(&device, |ids, start| model.forward(ids, start))
    };
    on_each(connect(count), generate).into_iter().collect()
}

#[test]
fn it_gives_the_logits_and_the_tokens_of_one_gpu() -> Result<()> {
    let _alone = alone();
    for (count, dtype, is_tied, rounding) in [
        (2, DType::F32, false, 1e-5),
        (2, DType::F16, false, 4e-3),
        (4, DType::F32, true, 1e-5),
    ] {
        let config = config(2, is_tied);
        let file = random_weights(&config)?;
        let expected = on_one_gpu(&config, &file, dtype)?;
        let ranks = on_gpus(count, &config, &file, dtype)?;
        let distance = ranks[0].distance_from(&expected);
        println!("{count} GPUs, {dtype:?}: off by {distance:e}");
        assert_eq!(ranks[0].tokens, expected.tokens);
        assert!(distance < rounding, "{distance}");
        assert!(ranks.iter().all(|rank| rank.logits == ranks[0].logits));
    }
    Ok(())
}

#[test]
fn it_keeps_its_fusions_and_plans_between_the_collectives() -> Result<()> {
    let _alone = alone();
    let mut launches = Vec::new();
    for layers in [2, 3] {
        let config = config(layers, false);
        let file = random_weights(&config)?;
        let one = on_one_gpu(&config, &file, DType::BF16)?;
        let rank = on_gpus(2, &config, &file, DType::BF16)?.remove(1);
        let collectives = 2 * layers as u64 * WARM_STEPS;
        assert_eq!(rank.warm(|it| it.collectives), collectives);
        assert_eq!(rank.warm(|it| it.plans_compiled), 0);
        assert_eq!(rank.warm(|it| it.plan_hits), collectives + WARM_STEPS);
        launches.push([one, rank].map(|run| run.warm(|it| it.launches + it.blas_calls)));
    }
    let [one, sharded] = [0, 1].map(|which| launches[1][which] - launches[0][which]);
    assert_eq!(sharded, one, "launches for one more layer");
    Ok(())
}

#[test]
fn shards_that_would_split_a_head_are_refused() {
    for shards in [0, 3, 8] {
        let refusal = sharded::check_shards(&config(1, false), shards).unwrap_err();
        assert!(refusal.to_string().contains("do not divide 4 KV heads"));
    }
}
