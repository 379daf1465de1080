//! The op benchmark. It names no backend, because the CUDA baseline is built from it too.

mod attention;
mod cases;
mod models;
mod quantized;
mod report;
mod suite;
mod timing;
mod workload;

use anyhow::{ensure, Result};
use candle_core::{DType, Device, Tensor};
use cases::{Case, Group};
use report::{Measured, Outcome, Report};
use std::num::NonZeroUsize;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Options {
    /// Run only the cases whose names contain one of these
    names: Vec<String>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// The GPU's ordinal [default: the best GPU]
    #[arg(long, value_name = "N")]
    device: Option<usize>,
    /// Memory rate for the limits, bytes read plus written [default: that of our own copy]
    #[arg(long, value_name = "GB/S", value_parser = positive)]
    copy_rate: Option<f64>,
    /// Divide the sizes by N, for a device with little memory or speed
    #[arg(long, value_name = "N", default_value = "1")]
    shrink: NonZeroUsize,
}

type Open = fn(Option<usize>) -> candle_core::Result<Device>;

fn positive(text: &str) -> Result<f64> {
    let number: f64 = text.parse()?;
    ensure!(number.is_finite() && number > 0., "must be above zero");
    Ok(number)
}

pub fn run(options: &Options, open: Open) -> ExitCode {
    match measure_and_print(options, open) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn measure_and_print(options: &Options, open: Open) -> Result<()> {
    let cases = select(options)?;
    let device = open(options.device)?;
    let copy_rate = match options.copy_rate {
        Some(rate) => rate,
        None => own_copy_rate(&device, options.shrink.get())?,
    };
    let mut out = std::io::stdout().lock();
    let mut report = Report::new(copy_rate, options.copy_rate.is_some());
    if !options.json {
        report.write_heading(&mut out)?;
    }
    for case in cases {
        let measured = measure(&case, &device).map_err(|error| first_line(&error));
        let outcome = Outcome::new(case, measured, copy_rate);
        if !options.json {
            outcome.write_row(&mut out)?;
        }
        report.cases.push(outcome);
    }
    if options.json {
        serde_json::to_writer_pretty(&mut out, &report)?;
    }
    let failed = report.cases.iter().filter(|c| c.error.is_some()).count();
    ensure!(
        failed == 0,
        "{failed} of {} cases failed",
        report.cases.len()
    );
    Ok(())
}

fn measure(case: &Case, device: &Device) -> candle_core::Result<Measured> {
    let mut step = workload::prepare(case, device)?;
    let extra_bytes = match case.group {
        Group::Attention => attention::extra_bytes(device, &mut step)?,
        _ => None,
    };
    let micros = timing::median_micros(device, case.has_steps_apart(), &mut step)?;
    Ok(Measured {
        micros,
        extra_bytes,
    })
}

fn select(options: &Options) -> Result<Vec<Case>> {
    let mut cases = suite::all(options.shrink.get());
    for name in &options.names {
        ensure!(
            cases.iter().any(|case| case.name.contains(name)),
            "no case's name contains `{name}`; the cases are {}",
            cases
                .iter()
                .map(|c| &*c.name)
                .collect::<Vec<_>>()
                .join(", ")
        );
    }
    if !options.names.is_empty() {
        cases.retain(|case| options.names.iter().any(|name| case.name.contains(name)));
    }
    Ok(cases)
}

/// In GB/s. A slow copy kernel would make every limit easy, hence `--copy-rate`.
fn own_copy_rate(device: &Device, shrink: usize) -> Result<f64> {
    let count = ((1 << 27) / shrink / shrink).max(1);
    let source = Tensor::rand(0f32, 1., count, device)?;
    let micros = timing::median_micros(device, true, &mut || source.force_contiguous())?;
    Ok((2 * count * DType::F32.size_in_bytes()) as f64 / micros / 1e3)
}

/// Candle puts a backtrace after the message when `RUST_BACKTRACE` is set.
fn first_line(error: &candle_core::Error) -> String {
    let text = error.to_string();
    text.lines().next().unwrap_or_default().into()
}
