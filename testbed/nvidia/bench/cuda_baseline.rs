//! `candle-rocm bench` on Candle's CUDA backend. `cargo xtask bundle --compare` builds it.

#[allow(unexpected_cfgs, reason = "this crate has no `rocm` feature")]
#[path = "../../../candle-rocm/src/bench/mod.rs"]
mod bench;

use clap::Parser;

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    options: bench::Options,
}

fn main() -> std::process::ExitCode {
    let open = |ordinal: Option<usize>| candle_core::Device::new_cuda(ordinal.unwrap_or(0));
    bench::run(&Arguments::parse().options, open)
}
