//! `cargo xtask parity`: has the test of each op in each dtype write its page.

use crate::paths::checkout;
use crate::process::{execute, simulated};
use anyhow::Result;

pub fn run() -> Result<()> {
    let mut test = simulated(&[])?;
    test.args(["cargo", "test", "--package=scenario-tests"]);
    test.args(["--features=rocm", "--test=parity"]);
    test.env("CANDLE_ROCM_WRITE_PARITY", "1");
    execute(test.current_dir(checkout()))
}
