//! Tools for Candle on AMD GPUs.

mod agreement;
mod all_reduce_speed;
mod bench;
mod check;
mod child;
mod doctor;
mod finetune;
mod gguf;
mod gpu;
mod launch_gap;
mod privacy;
mod render;
mod report;
mod run;
mod tune;

use clap::Parser;
use std::process::ExitCode;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Chat with a language model on an AMD GPU, or have it answer one prompt
    Run(run::Options),
    /// Train a LoRA adapter for a Llama model on one or more AMD GPUs
    Finetune(finetune::Options),
    /// Quantize a language model into one GGUF file
    Gguf(gguf::Options),
    /// Show ROCm's libraries and the GPUs, and the cure for each problem
    Doctor(doctor::Options),
    /// Compare every family of ops on a GPU with the CPU, and write a report
    Check(check::Options),
    /// Time tensor operations and models on a GPU
    Bench(bench::Options),
    /// Find the fastest algorithms and launch parameters for a GPU, and store them for all programs
    Tune(tune::Options),
    /// Run doctor, check and a short benchmark, and write one file to paste into an issue
    Report(report::Options),
    /// A part of `doctor`
    #[command(hide = true)]
    TryGpu(doctor::trial::Options),
    /// A part of `report`
    #[command(hide = true)]
    LaunchGap(launch_gap::Options),
    /// A part of `report`
    #[command(hide = true)]
    AllReduceSpeed(all_reduce_speed::Options),
    /// A part of `run` and `finetune`
    #[command(hide = true)]
    Render,
}

fn main() -> ExitCode {
    let command = Command::parse();
    gpu::keep_rccl_on_loopback();
    // These commands' errors are about the user's files, and those of the others may be pasted.
    let is_pasted = !matches!(
        command,
        Command::Report(_)
            | Command::Run(_)
            | Command::Finetune(_)
            | Command::Gguf(_)
            | Command::Tune(_)
    );
    let outcome = match command {
        Command::Run(options) => run::run(options),
        Command::Finetune(options) => finetune::run(options),
        Command::Gguf(options) => gguf::run(&options),
        Command::Render => render::run(),
        Command::Doctor(options) => doctor::run(&options),
        Command::Check(options) => check::run(&options),
        Command::Tune(options) => tune::run(&options),
        Command::Report(options) => report::run(&options),
        Command::TryGpu(options) => doctor::trial::run(&options),
        Command::LaunchGap(options) => launch_gap::run(&options),
        Command::AllReduceSpeed(options) => all_reduce_speed::run(&options),
        Command::Bench(options) => return bench::run(&options, gpu::open),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let text = format!("{error:#}");
            eprintln!(
                "error: {}",
                if is_pasted {
                    privacy::anonymous(&text)
                } else {
                    text
                }
            );
            ExitCode::FAILURE
        }
    }
}
