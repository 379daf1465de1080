//! `candle-rocm report`: all that we would ask the owner of a card, as one Markdown file.

use crate::child::{self, Ending, Line};
use crate::gpu;
use crate::privacy::anonymous;
use anyhow::{ensure, Context, Result};
use rocm_backend::probe;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const TITLE: &str = "# candle-rocm report";
const KERNARG: &str = "HIP_FORCE_DEV_KERNARG";
/// Memory, both kinds of matmul, attention, convolution, and a model's prompt and generation.
const CASES: &str = "gelu_bf16 softmax_bf16 matmul_bf16 linear_bf16 linear_m1_bf16 attn_encoder \
                     attn_decode_long conv2d_bf16 minilm_64 llama_7b_prompt";
/// Many launches with large arguments, so that it shows where those are kept.
const KERNARG_CASE: &str = "llama_7b_generate";

#[derive(clap::Args)]
pub struct Options {
    /// The file to write. An earlier report is replaced, and any other file is not
    #[arg(long, value_name = "FILE", default_value = "candle-rocm-report.md")]
    output: PathBuf,
    /// The GPU's ordinal [default: the best GPU]
    #[arg(long, value_name = "N")]
    device: Option<usize>,
    /// End the report if a part takes this long
    #[arg(long, value_name = "SECONDS", default_value = "900")]
    timeout: std::num::NonZeroU64,
}

pub fn run(options: &Options) -> Result<()> {
    let (start, path) = (Instant::now(), options.output.display());
    let mut report = Report {
        file: open(&options.output).with_context(|| format!("cannot write {path}"))?,
        limit: Duration::from_secs(options.timeout.get()),
        failed: Vec::new(),
        has_hung: false,
    };
    let device = (options.device).map_or(String::new(), |ordinal| format!("--device {ordinal}"));
    report.line(TITLE)?;
    if report.part("The machine", "doctor", None)? {
        report.part(
            "Results against the CPU",
            &format!("check --no-doctor {device}"),
            None,
        )?;
        if !report.has_hung {
            let shrink = report.shrink(&device)?.max(least_shrink(options.device));
            report.speed(&device, shrink)?;
            if gpu::can_connect(&gpu::team_of(options.device)) {
                let arguments = format!("all-reduce-speed --shrink {shrink} {device}");
                report.part("Speed between the GPUs", &arguments, None)?;
            }
        }
    }
    let outcome = match &report.failed[..] {
        [] => "Every part succeeded".into(),
        failed => format!("These parts failed: {}", failed.join("; ")),
    };
    report.line(&format!(
        "\n{outcome}. The report took {} s.",
        start.elapsed().as_secs()
    ))?;
    eprintln!("\nPlease paste {path} into an issue.");
    ensure!(report.failed.is_empty(), "a part of the report failed");
    Ok(())
}

fn open(path: &Path) -> Result<File> {
    let mut options = File::options();
    let mut file = options.read(true).write(true).create(true).open(path)?;
    if file.metadata()?.is_file() {
        let mut start = Vec::new();
        (&file).take(TITLE.len() as u64).read_to_end(&mut start)?;
        ensure!(
            start.is_empty() || start == TITLE.as_bytes(),
            "it holds something other than a report; choose another --output"
        );
        file.set_len(0)?;
        file.rewind()?;
    }
    Ok(file)
}

struct Report {
    file: File,
    limit: Duration,
    failed: Vec<String>,
    /// Each later part would only wait for the same GPU.
    has_hung: bool,
}

impl Report {
    /// Straight to the disk, so that a machine that freezes leaves a report of how far it got.
    fn line(&mut self, text: &str) -> Result<()> {
        writeln!(self.file, "{text}").context("cannot write the report")?;
        let _ = self.file.sync_data();
        let _ = writeln!(std::io::stdout(), "{text}");
        Ok(())
    }

    /// Whether the command succeeded.
    fn part(&mut self, heading: &str, arguments: &str, kernarg: Option<&str>) -> Result<bool> {
        if self.has_hung {
            return Ok(false);
        }
        let mut command = child::command(arguments)?;
        command.env("RUST_BACKTRACE", "0").env_remove(KERNARG);
        command.envs(kernarg.map(|value| (KERNARG, value)));
        self.line(&format!("\n## {heading}\n\n```text"))?;
        let ending = child::watch(&mut command, self.limit, |line| {
            let (Line::Output(text) | Line::Error(text)) = line;
            match text.trim_start().starts_with("```") {
                true => Ok(()),
                false => self.line(&anonymous(&text)),
            }
        })?;
        self.line("```")?;
        self.has_hung = matches!(ending, Ending::TimedOut(_));
        if !ending.is_success() {
            self.line(&format!("\nThis part {ending}."))?;
            self.failed.push(heading.into());
        }
        Ok(ending.is_success())
    }

    fn speed(&mut self, device: &str, shrink: usize) -> Result<()> {
        let bench = |cases| format!("bench {cases} --shrink {shrink} {device}");
        self.part(
            &format!("Speed, with sizes divided by {shrink}"),
            &bench(CASES),
            None,
        )?;
        for kernarg in [None, Some("0"), Some("1")] {
            let setting = kernarg.map_or(" unset".into(), |value| format!("={value}"));
            let heading = |what| format!("{what}, with {KERNARG}{setting}");
            self.part(
                &heading("Launches"),
                &format!("launch-gap {device}"),
                kernarg,
            )?;
            self.part(&heading("Generation"), &bench(KERNARG_CASE), kernarg)?;
        }
        Ok(())
    }

    /// Sizes that suit the GPU, from how fast it copies.
    fn shrink(&self, device: &str) -> Result<usize> {
        let mut copy_rate = 0.;
        // The smaller copy comes first, since a slow GPU would take long over the larger.
        for (shrink, least) in [(32, 0.), (4, 5.)] {
            if copy_rate < least {
                break;
            }
            let arguments = format!("bench small_add --json --shrink {shrink} {device}");
            let mut json = String::new();
            child::watch(&mut child::command(&arguments)?, self.limit, |line| {
                if let Line::Output(text) = line {
                    json += &text;
                }
                Ok(())
            })?;
            let measured: serde_json::Value = serde_json::from_str(&json).unwrap_or_default();
            copy_rate = measured["copy_gb_per_s"].as_f64().unwrap_or(0.);
        }
        Ok(shrink_for(copy_rate))
    }
}

/// The 7B model takes about 5.5 GiB at full size, and an eighth of that at half size.
fn least_shrink(ordinal: Option<usize>) -> usize {
    let ordinal = ordinal.or_else(|| probe::best_ordinal().ok());
    let gpus = probe::gpus().unwrap_or_default();
    match ordinal.and_then(|ordinal| gpus.get(ordinal)) {
        Some(gpu) if gpu.memory >= 7 << 30 => 1,
        _ => 2,
    }
}

/// Full sizes for a card, and less for integrated graphics and for whatever is slower still.
fn shrink_for(copy_gb_per_s: f64) -> usize {
    match copy_gb_per_s {
        150.0.. => 1,
        20.0.. => 4,
        _ => 1024,
    }
}
