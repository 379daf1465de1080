//! `candle-rocm check`: every family of ops on a GPU against the CPU.

mod collectives;
mod dense;
mod inputs;
mod products;
mod spec;
mod training;
mod variants;

use crate::agreement::agree;
use crate::doctor::{self, Findings};
use crate::gpu;
use crate::privacy::anonymous;
use anyhow::{anyhow, ensure, Result};
use candle_core::rocm_backend::Compilation;
use candle_core::{DType, Device};
use inputs::Inputs;
use spec::{Check, NUMBERS};
use std::io::Write;
use std::time::Instant;

#[derive(clap::Args)]
pub struct Options {
    /// Run only the checks whose names contain one of these
    names: Vec<String>,
    /// The GPU's ordinal [default: the best GPU]
    #[arg(long, value_name = "N")]
    device: Option<usize>,
    /// Leave out the description of the machine
    #[arg(long)]
    no_doctor: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let checks = select(&options.names)?;
    let (start, mut out) = (Instant::now(), std::io::stdout());
    // First, so that it is there even if the driver kills the process.
    writeln!(out, "```text")?;
    if !options.no_doctor {
        Findings::gather(doctor::TIME_LIMIT, &mut out)?;
        writeln!(out)?;
    }
    let device = gpu::open(options.device).inspect_err(|_| drop(writeln!(out, "```")))?;
    writeln!(out, "Checks on {:?}", device.location())?;
    let team = gpu::team_of(options.device);
    let is_named = (options.names.iter()).any(|name| collectives::NAME.contains(name));
    let is_due = is_named || (options.names.is_empty() && team.len() > 1);
    // Where they are all that was asked for, what they lack is a failure.
    let has_collectives = is_due && (checks.is_empty() || gpu::can_connect(&team));
    let (count, mut failed) = (checks.len() + usize::from(has_collectives), 0);
    for (check, number) in checks.iter().zip(1..) {
        write!(out, "[{number:>2}/{count}] {:<24}", check.name)?;
        // Otherwise fused kernels would stand in for some of those that are to be checked.
        let gpu = device.as_rocm_device()?;
        gpu.set_fusion(check.name.starts_with("fused"));
        gpu.set_compilation(match check.name.ends_with("generated") {
            true => Compilation::AtOnce,
            false => Compilation::Off,
        });
        let compare = |dtype| compare(check, dtype, &device);
        failed += usize::from(!passes(check.dtypes, compare, &mut out)?);
    }
    if has_collectives {
        write!(out, "[{count:>2}/{count}] {:<24}", collectives::NAME)?;
        out.flush()?;
        let ranks = match team.len() {
            ..2 => Err("they take two GPUs".to_owned()),
            _ => gpu::connect(&team).map_err(|error| error.to_string()),
        };
        let compare = |dtype| match &ranks {
            Ok(ranks) => collectives::compare(ranks, dtype),
            Err(cause) => Err(anyhow!("{cause}")),
        };
        let dtypes = if ranks.is_ok() {
            NUMBERS
        } else {
            &NUMBERS[..1]
        };
        failed += usize::from(!passes(dtypes, compare, &mut out)?);
    } else if is_due {
        writeln!(
            out,
            "Collectives are not checked: they take two GPUs that RCCL serves"
        )?;
    }
    let (passed, seconds) = (count - failed, start.elapsed().as_secs_f64());
    writeln!(
        out,
        "\n{passed} passed and {failed} failed, in {seconds:.0} s\n```"
    )?;
    ensure!(
        failed == 0,
        "please paste the report above into a bug report"
    );
    Ok(())
}

/// Finishes a check's line, and lists its failures below that.
fn passes(
    dtypes: &[DType],
    compare: impl Fn(DType) -> Result<()>,
    out: &mut impl Write,
) -> Result<bool> {
    let mut failures = Vec::new();
    for &dtype in dtypes {
        write!(out, " {}", dtype.as_str())?;
        out.flush()?;
        failures.extend(compare(dtype).err().map(|error| (dtype, error)));
    }
    let verdict = if failures.is_empty() { "ok" } else { "FAILED" };
    writeln!(out, ": {verdict}")?;
    for (dtype, error) in &failures {
        let message = anonymous(&error.to_string());
        let first_line = message.lines().next().unwrap_or_default();
        writeln!(out, "        {}: {first_line}", dtype.as_str())?;
    }
    Ok(failures.is_empty())
}

fn select(names: &[String]) -> Result<Vec<&'static Check>> {
    let all = || {
        [
            dense::CHECKS,
            products::CHECKS,
            variants::CHECKS,
            training::CHECKS,
        ]
        .into_iter()
        .flatten()
    };
    let known = Vec::from_iter(all().map(|check| check.name).chain([collectives::NAME]));
    for name in names {
        ensure!(
            known.iter().any(|known| known.contains(name)),
            "no check's name contains `{name}`; the checks are {}",
            known.join(", ")
        );
    }
    let is_wanted =
        |check: &&Check| names.is_empty() || names.iter().any(|name| check.name.contains(name));
    Ok(all().filter(is_wanted).collect())
}

fn compare(check: &Check, dtype: DType, device: &Device) -> Result<()> {
    let expected = (check.run)(&mut Inputs::new(dtype, &Device::Cpu))?;
    let found = (check.run)(&mut Inputs::new(dtype, device))?;
    let rounding = match dtype {
        DType::BF16 => 2e-2,
        DType::F16 => 3e-3,
        DType::F32 => 1e-5,
        DType::F64 => 1e-13,
        _ => 0.,
    };
    for ((expected, found), number) in expected.iter().zip(&found).zip(1..) {
        let tolerance = if found.dtype().is_int() {
            0.
        } else {
            rounding + check.loss
        };
        agree(found, expected, tolerance).map_err(|error| anyhow!("result {number}: {error}"))?;
    }
    Ok(())
}
