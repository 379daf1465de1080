//! `make test-ecosystem`: other people's programs and files with ours. The tests are in
//! `testbed/ecosystem`, and this builds and installs what they run.

use crate::paths::{checkout, target_folder};
use crate::process::{cargo, execute, simulated, with_gpu};
use crate::references::{python, tools};
use crate::run::{announce, has_gpu};
use crate::wheel;
use anyhow::Result;
use std::process::Command;

#[derive(clap::Args)]
pub struct Args {
    /// Options of pytest, such as `-k onnx`
    #[arg(last = true)]
    options: Vec<String>,
}

pub fn test(args: Args) -> Result<()> {
    let on_gpu = has_gpu()?;
    let mut clients = with_gpu(on_gpu, cargo().get_program())?;
    clients.current_dir(checkout().join("testbed/ecosystem/clients"));
    clients.args(["build", "--locked", "--target-dir"]);
    execute(clients.arg(target_folder()?))?;
    let mut tests = pytest(on_gpu)?;
    tests
        .env("ECOSYSTEM_WHEEL", wheel::build()?)
        .env("ECOSYSTEM_TOOLS", tools()?);
    tests.args(["testbed/ecosystem", "--ignore-glob=*test_examples.py"]);
    execute(tests.args(args.options))
}

/// It builds `candle-rocm` first. `testbed/ecosystem/programs.py` reads these variables.
pub fn pytest(on_gpu: bool) -> Result<Command> {
    announce(on_gpu);
    let mut build = with_gpu(on_gpu, cargo().get_program())?;
    build.current_dir(checkout());
    execute(build.args(["build", "--release", "--package=candle-rocm"]))?;

    let mut pytest = python()?;
    pytest.args(["-m", "pytest", "--verbose", "-p", "no:cacheprovider"]);
    pytest.env("ECOSYSTEM_TARGET", target_folder()?);
    if !on_gpu {
        let mut simulator = simulated(&["--no-checks", "--loader"])?;
        pytest.env("ECOSYSTEM_SIMULATOR", words(&simulator));
        simulator = simulated(&["--no-checks", "--loader", "--rocm", "7"])?;
        pytest.env("ECOSYSTEM_SIMULATOR_7", words(&simulator));
    }
    Ok(pytest)
}

/// The program and its arguments, as JSON.
pub fn words(command: &Command) -> String {
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    serde_json::Value::from_iter(words.map(|word| word.to_string_lossy())).to_string()
}
