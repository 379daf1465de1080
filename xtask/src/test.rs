//! `cargo xtask test`: `cargo test`, but a selection that matches nothing is an error. Cargo
//! passes when a renamed test no longer matches its filter, and the test silently stops running.

use crate::process::{cargo, execute, forget_own_package, stdout};
use anyhow::{ensure, Result};
use std::process::Command;

#[derive(clap::Args)]
pub struct Args {
    /// Run only this test program. Each one that is named must have a test left to run
    #[arg(long = "test", value_name = "PROGRAM")]
    programs: Vec<String>,
    /// Run only the tests whose names contain one of these
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Leave out the tests whose names contain this
    #[arg(long, value_name = "TEXT")]
    skip: Vec<String>,
    /// Other options for `cargo test`, such as --workspace
    #[arg(last = true)]
    options: Vec<String>,
}

impl Args {
    /// Up to the `--` that ends cargo's options.
    fn cargo_test(&self, programs: &[String]) -> Command {
        let mut cargo = cargo();
        forget_own_package(&mut cargo);
        cargo.arg("test").args(&self.options);
        cargo.args(programs.iter().map(|name| format!("--test={name}")));
        cargo.arg("--");
        cargo
    }

    fn list(&self, programs: &[String]) -> Result<Vec<String>> {
        let listed = stdout(self.cargo_test(programs).args(["--list", "--format=terse"]))?;
        let names = listed.lines().filter_map(|l| l.strip_suffix(": test"));
        Ok(names.map(String::from).collect())
    }

    fn selects(&self, name: &str) -> bool {
        let has_any = |texts: &[String]| texts.iter().any(|text| name.contains(text));
        (self.only.is_empty() || has_any(&self.only)) && !has_any(&self.skip)
    }
}

pub fn run(args: Args) -> Result<()> {
    let mut names = Vec::new();
    for program in &args.programs {
        let own = args.list(std::slice::from_ref(program))?;
        let runs_any = own.iter().any(|name| args.selects(name));
        ensure!(runs_any, "no test of the program {program} is selected");
        names.extend(own);
    }
    if args.programs.is_empty() {
        names = args.list(&[])?;
    }
    for text in &args.skip {
        let matches = names.iter().any(|name| name.contains(text));
        ensure!(matches, "--skip {text} matches no test");
    }
    names.retain(|name| args.selects(name));
    for text in &args.only {
        let matches = names.iter().any(|name| name.contains(text));
        ensure!(matches, "--only {text} selects no test");
    }
    ensure!(!names.is_empty(), "no test is selected");

    let skips = args.skip.iter().flat_map(|text| ["--skip", text]);
    execute(args.cargo_test(&args.programs).args(&args.only).args(skips))
}
