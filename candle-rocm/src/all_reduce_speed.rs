//! How long the GPUs of this machine take to add up a tensor.

use crate::gpu;
use anyhow::Result;
use candle_core::rocm_backend::{Communicator, ReduceOp};
use candle_core::{DType, Tensor};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

/// Bytes and repeats: one token's activations in a 70B model, and those of a long prompt.
const SIZES: [(usize, u32); 2] = [(16 << 10, 160), (64 << 20, 10)];

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    device: Option<usize>,
    /// Divides the larger size
    #[arg(long, default_value = "1")]
    shrink: NonZeroUsize,
}

pub fn run(options: &Options) -> Result<()> {
    let team = gpu::team_of(options.device);
    let ranks = gpu::connect(&team)?;
    for (bytes, repeats) in SIZES {
        let bytes = (bytes / options.shrink).max(SIZES[0].0);
        let times = gpu::on_each(&ranks, |rank| time(rank, bytes, repeats))?;
        let slowest = times.into_iter().max().unwrap_or_default();
        let (micros, kib) = (slowest.as_secs_f64() * 1e6, bytes >> 10);
        let rate = bytes as f64 / micros / 1e3;
        println!("All-reduce of {kib} KiB on GPUs {team:?}: {micros:.1} µs, {rate:.3} GB/s");
    }
    Ok(())
}

fn time(rank: &Communicator, bytes: usize, repeats: u32) -> Result<Duration> {
    let own = Tensor::zeros(bytes / 2, DType::BF16, rank.device())?;
    let chain = |count| {
        let start = Instant::now();
        (0..count).try_fold(own.clone(), |sum, _| rank.all_reduce(&sum, ReduceOp::Sum))?;
        rank.device()
            .synchronize()
            .map(|()| start.elapsed() / count)
    };
    let timed = chain(2).and_then(|_| chain(repeats));
    Ok(timed.inspect_err(|error| rank.abort(&error.to_string()))?)
}
