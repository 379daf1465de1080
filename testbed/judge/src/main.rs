//! The program behind `make test-models`.

use anyhow::{ensure, Result};
use candle_core::{DType, Device};
use clap::Parser;
use judge::page::{self, Record};
use judge::{Case, Trial, DTYPES};
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

#[derive(Parser)]
enum Command {
    /// Run models, and fail if one is too far from its reference
    Run(Run),
    /// Count the launches of each decoder's layers, and see whose attention is fused
    #[cfg(feature = "rocm")]
    Cost {
        /// The cases whose names start with one of these [default: all with seeded weights]
        names: Vec<String>,
        /// Write the costs to this file, a line of JSON for each
        #[arg(long)]
        records: Option<PathBuf>,
    },
    /// Write the tables of a page from the records of runs
    Page {
        page: PathBuf,
        /// What `cost` wrote
        costs: PathBuf,
        records: Vec<PathBuf>,
    },
}

#[derive(clap::Args)]
struct Run {
    /// Run the cases whose names start with one of these [default: all]
    names: Vec<String>,
    /// Run on the CPU, and not on the first AMD GPU
    #[arg(long)]
    cpu: bool,
    /// Leave out published weights and texts of thousands of tokens
    #[arg(long)]
    quick: bool,
    /// Run the models' flash paths, which need the feature rocm-flash-attn
    #[arg(long)]
    flash: bool,
    /// Start each line with this, to tell runs apart
    #[arg(long, default_value = "run")]
    label: String,
    /// Write the verdicts to this file, a line of JSON for each
    #[arg(long)]
    records: Option<PathBuf>,
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Run(options) => run(&options),
        #[cfg(feature = "rocm")]
        Command::Cost { names, records } => cost(&names, records),
        Command::Page {
            page,
            costs,
            records,
        } => Ok(fs::write(
            &page,
            page::with_tables(
                &fs::read_to_string(&page)?,
                &read_lines(&records)?,
                &read_lines(&[costs])?,
            )?,
        )?),
    }
}

fn read_lines<T: serde::de::DeserializeOwned>(files: &[PathBuf]) -> Result<Vec<T>> {
    let mut all = Vec::new();
    for path in files {
        for line in fs::read_to_string(path)?.lines() {
            all.push(serde_json::from_str(line)?);
        }
    }
    Ok(all)
}

fn run(options: &Run) -> Result<()> {
    let device = &if options.cpu {
        Device::Cpu
    } else {
        Device::new_rocm(0)?
    };
    let mut cases = Case::all()?;
    cases.retain(|case| {
        let is_named = options.names.iter().any(|name| case.name.starts_with(name));
        (is_named || options.names.is_empty())
            && !(options.quick && case.facts.hub.is_some())
            && (!options.flash || case.has_flash_path())
    });
    ensure!(!cases.is_empty(), "no case matches");
    let mut records = options.records.as_ref().map(fs::File::create).transpose()?;
    let mut failed = Vec::new();
    for case in &cases {
        let (start, mut cells) = (Instant::now(), Vec::new());
        for dtype in DTYPES {
            // Flash attention computes in halves, and `quantized_phi3` always picks bf16 for it.
            let is_bf16_only = case.facts.module.starts_with("quantized_");
            if options.flash && (dtype == DType::F32 || is_bf16_only && dtype != DType::BF16) {
                continue;
            }
            let trial = Trial {
                flash: options.flash,
                long_texts: !options.quick,
                ..Trial::new(case, dtype, device)
            };
            match trial
                .judge()
                .and_then(|verdict| verdict.check().map(|()| verdict))
            {
                Ok(verdict) => {
                    cells.push(format!("{dtype:?} {:.0}%", 100. * verdict.share()));
                    let record = Record {
                        case: case.name.clone(),
                        dtype: dtype.as_str().into(),
                        verdict,
                    };
                    if let Some(file) = &mut records {
                        writeln!(file, "{}", serde_json::to_string(&record)?)?;
                    }
                }
                Err(error) => {
                    let error = format!("{error:#}");
                    cells.push(format!(
                        "{dtype:?} FAILED: {}",
                        error.lines().next().unwrap_or_default()
                    ));
                    failed.push(format!("{} in {dtype:?}", case.name));
                }
            }
        }
        println!(
            "[{}] {}: {}, in {:.1?}",
            options.label,
            case.name,
            cells.join("; "),
            start.elapsed()
        );
    }
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}

#[cfg(feature = "rocm")]
fn cost(names: &[String], records: Option<PathBuf>) -> Result<()> {
    let own_trace = tempfile::NamedTempFile::new()?;
    let trace =
        std::env::var_os("CANDLE_ROCM_TRACE").map_or(own_trace.path().into(), PathBuf::from);
    std::env::set_var("CANDLE_ROCM_TRACE", &trace);
    let (device, mut lines) = (Device::new_rocm(0)?, String::new());
    for case in Case::all()? {
        let is_named = names.is_empty() || names.iter().any(|name| case.name.starts_with(name));
        if is_named && case.facts.hub.is_none() {
            let line = serde_json::to_string(&case.cost(&device, &trace)?)?;
            println!("{line}");
            lines += &(line + "\n");
        }
    }
    Ok(records.map_or(Ok(()), |path| fs::write(path, lines))?)
}
