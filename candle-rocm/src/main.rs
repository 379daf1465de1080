//! Tools for Candle on AMD GPUs.

mod bench;
mod check;
mod doctor;

use candle_core::Device;
use clap::Parser;
use std::process::ExitCode;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Show ROCm's libraries and the GPUs, and the cure for each problem
    Doctor(doctor::Options),
    /// Compare every family of ops on a GPU with the CPU, and write a report
    Check(check::Options),
    /// Time tensor operations and models on a GPU
    Bench(bench::Options),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Doctor(options) => doctor::run(&options),
        Command::Check(options) => check::run(&options),
        Command::Bench(options) => return bench::run(&options, open),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn open(ordinal: Option<usize>) -> candle_core::Result<Device> {
    ordinal.map_or_else(Device::best_rocm, Device::new_rocm)
}
