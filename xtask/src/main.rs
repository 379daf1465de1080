//! Development commands. Run `cargo xtask --help`.

mod bindings;
mod bundle;
mod cycles;
mod ecosystem;
mod example;
mod fork;
mod host;
mod judge;
mod kernels;
mod overlay;
mod parity;
mod paths;
mod process;
mod race;
mod rccl;
mod rebase;
mod references;
mod rocm_root;
mod run;
mod sim;
mod test;
mod wheel;
mod worker;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Run a program or a cargo command with a simulated AMD GPU and the testbed's hipcc
    Sim(sim::Args),
    /// Run `cargo test`, and fail if a name that selects or skips tests matches none
    Test(test::Args),
    /// Pack programs and the NVIDIA bridge, to run on a machine with an NVIDIA GPU
    Bundle(bundle::Args),
    /// Edit our patches to the upstream Candle crates
    #[command(subcommand)]
    Overlay(overlay::Command),
    /// Write our work as commits on top of Candle, with no overlay
    Fork(fork::Args),
    /// Pack the fork's files as a tarball, in target/dist
    Dist,
    /// Move our patches to another release of Candle
    Rebase(rebase::Args),
    /// Run one of Candle's examples on the AMD GPU, or on the simulator if there is none
    Example(example::Args),
    /// Check that Candle's examples compile with `rocm`, and run some
    TestExamples,
    /// Test collectives, with the real RCCL on several simulated GPUs
    TestRccl(rccl::Args),
    /// Run other people's crates, ONNX models, the wheel and llama.cpp with ours
    TestEcosystem(ecosystem::Args),
    /// Build the Python package with `rocm`, in target/wheels
    Wheel,
    /// Stream text from a language model on the AMD GPU, or on the simulator if there is none
    Run(run::Args),
    /// Train a LoRA adapter on the AMD GPU, or for two short steps on the simulator if there is none
    Finetune(run::FinetuneArgs),
    /// Quantize a language model into a GGUF file
    Gguf(run::ConvertArgs),
    /// Hold every model to its reference on Device::Rocm, and write the tables of docs/models.md
    TestModels(judge::Args),
    /// Write the judge's stored answers again, with PyTorch
    References {
        /// Only the cases whose names start with one of these
        names: Vec<String>,
    },
    /// Build and run a crate outside the checkout that patches Candle with ours
    TestWorker(rocm_root::Release),
    /// Run each op in each dtype on the simulator, and write docs/parity.md
    Parity,
    /// Check that no crate has modules that import each other in a circle
    Cycles(cycles::Args),
    /// Regenerate the raw bindings to HIP, hiprtc and rocBLAS
    Bindings,
    /// Compile the kernels for each target, print what they use, and check their machine code
    Kernels(kernels::Args),
    /// Count what a layer costs us and llama.cpp on the simulator, side by side
    Race(race::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Sim(args) => sim::run(args),
        Task::Test(args) => test::run(args),
        Task::Bundle(args) => bundle::run(args),
        Task::Overlay(command) => overlay::run(command),
        Task::Fork(args) => fork::run(args),
        Task::Dist => fork::dist(),
        Task::Rebase(args) => rebase::run(args),
        Task::Example(args) => example::run(args),
        Task::TestExamples => example::test(),
        Task::TestRccl(args) => rccl::test(args),
        Task::TestEcosystem(args) => ecosystem::test(args),
        Task::Wheel => wheel::build().map(|wheel| println!("{}", wheel.display())),
        Task::Run(args) => run::run(args),
        Task::Finetune(args) => run::finetune(args),
        Task::Gguf(args) => run::convert(args),
        Task::TestModels(args) => judge::test_models(args),
        Task::References { names } => judge::references(&names),
        Task::TestWorker(release) => worker::run(release),
        Task::Kernels(args) => kernels::run(args),
        Task::Race(args) => race::run(args),
        Task::Cycles(args) => cycles::run(args),
        Task::Bindings => bindings::run(),
        Task::Parity => parity::run(),
    }
}
