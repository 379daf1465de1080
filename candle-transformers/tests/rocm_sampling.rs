//! Sampling on the GPU, against the host's code and against a sort in f64.

use anyhow::Result;
use candle::rocm_backend::sample::sample;
use candle::{DType, Device, Tensor};
use candle_transformers::generation::{LogitsProcessor, Sampling};
use candle_transformers::utils::apply_repeat_penalty;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use test_support::gpu;

fn logits(count: usize, spread: f32) -> Vec<f32> {
    let mut rng = StdRng::seed_from_u64(count as u64);
    Vec::from_iter((0..count).map(|_| spread * (rng.random::<f32>() + rng.random::<f32>())))
}

fn tokens(sampling: &Sampling, seed: u64, logits: &Tensor, count: usize) -> Result<Vec<u32>> {
    let mut processor = LogitsProcessor::from_sampling(seed, sampling.clone());
    (0..count).map(|_| Ok(processor.sample(logits)?)).collect()
}

/// Each token's probability of being drawn.
fn distribution(logits: &[f32], top_k: usize, top_p: f64) -> Vec<f64> {
    let mut weights = Vec::from_iter(logits.iter().map(|&logit| f64::from(logit).exp()));
    let (total, mut order) = (weights.iter().sum::<f64>(), Vec::from_iter(0..logits.len()));
    order.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
    let mut kept = 0.;
    for (rank, token) in order.into_iter().enumerate() {
        if rank >= top_k || kept >= top_p * total {
            weights[token] = 0.;
        }
        kept += weights[token];
    }
    weights.iter().map(|weight| weight / kept).collect()
}

#[test]
fn the_host_draws_from_the_reference_distribution() -> Result<()> {
    const DRAWS: usize = 20_000;
    let (values, temperature) = (logits(12, 2.), 1.);
    for (sampling, k, p) in [
        (Sampling::TopK { k: 5, temperature }, 5, 1.),
        (
            Sampling::TopP {
                p: 0.6,
                temperature,
            },
            12,
            0.6,
        ),
        (
            Sampling::TopKThenTopP {
                k: 6,
                p: 0.5,
                temperature,
            },
            6,
            0.5,
        ),
    ] {
        let drawn = tokens(
            &sampling,
            0,
            &Tensor::new(&values[..], &Device::Cpu)?,
            DRAWS,
        )?;
        for (token, wanted) in distribution(&values, k, p).into_iter().enumerate() {
            let share =
                drawn.iter().filter(|&&id| id == token as u32).count() as f64 / DRAWS as f64;
            let deviation = (wanted * (1. - wanted) / DRAWS as f64).sqrt();
            assert!(
                (share - wanted).abs() <= 4. * deviation,
                "{sampling:?}: {share}, not {wanted}"
            );
        }
    }
    Ok(())
}

/// A draw just inside either end of a token's share gives that token, so the shares are the GPU's.
#[test]
fn so_does_the_gpu() -> Result<()> {
    let tied = |values: Vec<f32>| Vec::from_iter(values.into_iter().map(f32::round));
    let mut hidden = logits(1500, 3.);
    hidden[..1200].fill(f32::NEG_INFINITY);
    for (values, top_k, top_p) in [
        (logits(12, 2.), 5, 1.),
        (logits(12, 2.), 12, 0.6),
        (logits(12, 2.), 6, 0.5),
        (logits(1, 1.), 3, 0.5),
        (vec![0.; 4], 4, 0.5),
        (logits(2500, 1e-3), usize::MAX, 0.95),
        (logits(2500, 20.), 1, 1.),
        (tied(logits(3000, 2.)), 150, 1.),
        (tied(logits(3000, 2.)), usize::MAX, 0.3),
        (hidden.clone(), 400, 1.),
        (hidden, usize::MAX, 1.),
    ] {
        let (on_gpu, mut start) = (Tensor::new(&values[..], gpu())?, 0.);
        let shares = distribution(&values, top_k, top_p);
        let kept = Vec::from_iter((0..values.len()).filter(|&token| shares[token] > 0.));
        for (at, &token) in kept.iter().enumerate() {
            if at % kept.len().div_ceil(4) == 0 || at + 1 == kept.len() {
                for within in [0.02, 0.98] {
                    let draw = ((start + within * shares[token]) * 2f64.powi(32)) as u32;
                    let found = sample(&on_gpu, top_k, top_p, draw)?;
                    assert_eq!(
                        found,
                        token as u32,
                        "of {} with {top_k} and {top_p}",
                        values.len()
                    );
                }
            }
            start += shares[token];
        }
    }
    Ok(())
}

#[test]
fn a_seed_repeats_its_tokens_and_they_are_the_hosts() -> Result<()> {
    let on_cpu = Tensor::new(logits(50, 2.), &Device::Cpu)?.to_dtype(DType::BF16)?;
    let (on_gpu, temperature) = (on_cpu.to_device(gpu())?, 0.7);
    for sampling in [
        Sampling::All { temperature },
        Sampling::TopP {
            p: 0.8,
            temperature,
        },
    ] {
        let drawn = tokens(&sampling, 7, &on_gpu, 12)?;
        assert_eq!(drawn, tokens(&sampling, 7, &on_cpu, 12)?);
        assert_ne!(drawn, tokens(&sampling, 8, &on_gpu, 12)?);
    }
    let likeliest = on_cpu.argmax(0)?.to_scalar::<u32>()?;
    for sampling in [
        Sampling::TopK { k: 1, temperature },
        Sampling::TopKThenTopP {
            k: 9,
            p: 1e-3,
            temperature,
        },
    ] {
        assert_eq!(tokens(&sampling, 7, &on_gpu, 2)?, [likeliest; 2]);
    }
    Ok(())
}

#[test]
fn logits_with_no_distribution_are_an_error() -> Result<()> {
    let temperature = 1.;
    let (top_p, none) = (
        Sampling::TopP {
            p: 0.9,
            temperature,
        },
        Sampling::TopK { k: 0, temperature },
    );
    for (values, sampling, says) in [
        (&[1., f32::NAN][..], &top_p, "NaN"),
        (&[1., f32::INFINITY], &Sampling::All { temperature }, "+inf"),
        (&[f32::NEG_INFINITY; 2], &top_p, "all -inf"),
        (&[], &top_p, "no logits"),
        (&[1., 2.], &none, "top-k"),
    ] {
        let message = tokens(sampling, 0, &Tensor::new(values, gpu())?, 1)
            .unwrap_err()
            .to_string();
        assert!(message.contains(says), "{message}");
    }
    Ok(())
}

#[test]
fn the_repeat_penalty_gives_the_hosts_bits() -> Result<()> {
    let on_cpu = (Tensor::new(logits(90, 2.), &Device::Cpu)? - 2.)?.to_dtype(DType::F16)?;
    let on_gpu = on_cpu.to_device(gpu())?;
    let long = Vec::from_iter((0..200).map(|at| at * 7 % 101));
    for context in [&[][..], &[3, 3, 89, 90, u32::MAX], &long] {
        let [got, wanted] = [&on_gpu, &on_cpu]
            .map(|logits| apply_repeat_penalty(logits, 1.3, context)?.to_vec1::<f32>());
        assert_eq!(got?, wanted?);
    }
    Ok(())
}
