//! `candle-rocm check`: every family of ops on a GPU against the CPU.

mod dense;
mod inputs;
mod products;

use crate::doctor::{self, Findings};
use crate::privacy::anonymous;
use anyhow::{anyhow, ensure, Result};
use candle_core::{DType, Device, Tensor};
use inputs::Inputs;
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

type Outputs = candle_core::Result<Vec<Tensor>>;

/// The same code runs on both devices.
struct Check {
    name: &'static str,
    dtypes: &'static [DType],
    /// What the method may lose beyond the dtype's rounding, as a share of the largest value.
    loss: f64,
    run: fn(&mut Inputs) -> Outputs,
}

const FLOATS: &[DType] = &[DType::F32, DType::F16, DType::BF16, DType::F64];
const UP_TO_F32: &[DType] = &[DType::F32, DType::F16, DType::BF16];
const NUMBERS: &[DType] = &[
    DType::F32,
    DType::F16,
    DType::BF16,
    DType::F64,
    DType::U8,
    DType::U32,
    DType::I64,
];

pub fn run(options: &Options) -> Result<()> {
    let checks = select(&options.names)?;
    let (start, mut out) = (Instant::now(), std::io::stdout());
    // First, so that it is there even if the driver kills the process.
    writeln!(out, "```text")?;
    if !options.no_doctor {
        Findings::gather(doctor::TIME_LIMIT, &mut out)?;
        writeln!(out)?;
    }
    let device = crate::open(options.device).inspect_err(|_| drop(writeln!(out, "```")))?;
    writeln!(out, "Checks on {:?}", device.location())?;
    let mut failed = 0;
    for (check, number) in checks.iter().zip(1..) {
        write!(out, "[{number:>2}/{}] {:<24}", checks.len(), check.name)?;
        // Otherwise fused kernels would stand in for some of those that are to be checked.
        let backend = device.as_rocm_device()?.backend();
        backend.set_fusion(check.name.starts_with("fused"));
        let mut failures = Vec::new();
        for &dtype in check.dtypes {
            write!(out, " {}", dtype.as_str())?;
            out.flush()?;
            failures.extend(
                compare(check, dtype, &device)
                    .err()
                    .map(|error| (dtype, error)),
            );
        }
        writeln!(
            out,
            ": {}",
            if failures.is_empty() { "ok" } else { "FAILED" }
        )?;
        for (dtype, error) in &failures {
            let message = anonymous(&error.to_string());
            writeln!(
                out,
                "        {}: {}",
                dtype.as_str(),
                message.lines().next().unwrap_or_default()
            )?;
        }
        failed += usize::from(!failures.is_empty());
    }
    let (passed, seconds) = (checks.len() - failed, start.elapsed().as_secs_f64());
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

fn select(names: &[String]) -> Result<Vec<&'static Check>> {
    let all = || dense::CHECKS.iter().chain(products::CHECKS);
    for name in names {
        let known = || Vec::from_iter(all().map(|check| check.name)).join(", ");
        ensure!(
            all().any(|check| check.name.contains(name)),
            "no check's name contains `{name}`; the checks are {}",
            known()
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

pub fn agree(found: &Tensor, expected: &Tensor, tolerance: f64) -> Result<()> {
    ensure!(
        found.dims() == expected.dims(),
        "the shape is {:?}, and the CPU's {:?}",
        found.dims(),
        expected.dims()
    );
    let elements = |x: &Tensor| {
        x.to_device(&Device::Cpu)?
            .to_dtype(DType::F64)?
            .flatten_all()?
            .to_vec1::<f64>()
    };
    let (found, expected) = (elements(found)?, elements(expected)?);
    let bound = tolerance
        * expected
            .iter()
            .fold(0f64, |largest, value| largest.max(value.abs()));
    for (at, (found, expected)) in found.iter().zip(&expected).enumerate() {
        ensure!(
            (found - expected).abs() <= bound,
            "element {at} is {found}, and the CPU's {expected}"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_values_nans_and_shapes_are_found() -> Result<()> {
        let of = |values: &[f32]| Tensor::new(values, &Device::Cpu);
        let expected = of(&[1., 100.])?;
        agree(&of(&[1.05, 100.])?, &expected, 1e-3)?;
        for wrong in [&[1.2, 100.][..], &[f32::NAN, 100.], &[1.]] {
            assert!(agree(&of(wrong)?, &expected, 1e-3).is_err(), "{wrong:?}");
        }
        Ok(())
    }
}
