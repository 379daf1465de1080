//! Times launches that have next to no work, each of which needs the result of the one before.

use anyhow::Result;
use candle_core::{Device, Tensor};
use std::time::{Duration, Instant};

const BATCH: Duration = Duration::from_millis(20);
const ROUNDS: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, value_name = "N")]
    device: Option<usize>,
}

pub fn run(options: &Options) -> Result<()> {
    let device = crate::gpu::open(options.device)?;
    device.as_rocm_device()?.set_fusion(false);
    let start = Tensor::new(&[1f32], &device)?;
    let mut rounds = Vec::new();
    // The first round loads the kernel.
    for _ in 0..=ROUNDS {
        rounds.push(time_launches(&start, &device)?);
    }
    let median = |part: usize| {
        let mut micros = Vec::from_iter(rounds[1..].iter().map(|round| round[part]));
        micros.sort_by(f64::total_cmp);
        micros[ROUNDS / 2]
    };
    println!(
        "Launch gap: {:.1} µs from one small kernel to the next",
        median(0)
    );
    println!("Of that, the host takes {:.1} µs to launch one", median(1));
    println!("One launch and its readback take {:.1} µs", median(2));
    Ok(())
}

/// In microseconds: a launch of many, the host's part of that, and a launch that is read back.
fn time_launches(start: &Tensor, device: &Device) -> Result<[f64; 3]> {
    let micros = |since: Instant| since.elapsed().as_secs_f64() * 1e6;
    let clock = Instant::now();
    start.neg()?.to_vec1::<f32>()?;
    let round_trip = micros(clock);

    let (clock, mut value, mut launches) = (Instant::now(), start.clone(), 0.);
    while launches == 0. || clock.elapsed() < BATCH {
        value = value.neg()?;
        launches += 1.;
    }
    let host = micros(clock);
    device.synchronize()?;
    Ok([micros(clock) / launches, host / launches, round_trip])
}
