//! `make test-rccl`: the tests that need the real RCCL and several simulated GPUs.

use crate::process::{execute, four_gpus};
use crate::references::python;
use crate::{example, host};
use anyhow::Result;
use std::env;

#[derive(clap::Args)]
pub struct Args {
    /// The targets to simulate, one after another
    #[arg(long, default_value = "gfx1100,gfx90a", value_delimiter = ',')]
    arch: Vec<String>,
}

pub fn test(args: Args) -> Result<()> {
    host::require(&[("ip", "iproute2"), ("hostname", "hostname")])?;
    // One build serves all the targets.
    let built_for = ("CANDLE_ROCM_ARCH", args.arch.join(","));
    for target in &args.arch {
        println!("== {target}");
        for (program, only) in [("collectives", ""), ("command", "ranks::")] {
            let mut tests = four_gpus(target, &[])?;
            tests.arg(env::current_exe()?);
            tests.args(["test", "--test", program, "--only", only, "--"]);
            tests.args(["--workspace", "--features=rocm,rccl-tests"]);
            tests.env("REFERENCE_PYTHON", python()?.get_program());
            // RCCL's kernels spin, so tests beside each other would only time out.
            execute(tests.envs([built_for.clone(), ("RUST_TEST_THREADS", "1".into())]))?;
        }
    }
    example::test_multiprocess()
}
