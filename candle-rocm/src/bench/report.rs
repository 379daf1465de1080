//! The results, as a table or JSON.

use super::cases::Case;
use serde::Serialize;
use std::io::{Result, Write};

#[derive(Serialize)]
pub struct Report {
    copy_gb_per_s: f64,
    copy_rate_given: bool,
    pub cases: Vec<Outcome>,
}

pub struct Measured {
    pub micros: f64,
    /// Memory beyond the inputs and the output.
    pub extra_bytes: Option<usize>,
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    case: Case,
    micros: Option<f64>,
    tokens_per_s: Option<f64>,
    extra_bytes: Option<usize>,
    least_bytes: Option<usize>,
    limit_micros: Option<f64>,
    pub error: Option<String>,
}

impl Report {
    pub fn new(copy_gb_per_s: f64, copy_rate_given: bool) -> Self {
        Self {
            copy_gb_per_s,
            copy_rate_given,
            cases: Vec::new(),
        }
    }

    pub fn write_heading(&self, out: &mut impl Write) -> Result<()> {
        let source = match self.copy_rate_given {
            true => "as given",
            false => "the rate of this backend's own copy",
        };
        let rate = self.copy_gb_per_s;
        writeln!(
            out,
            "A limit is a case's least bytes at {rate:.1} GB/s, {source}.\n"
        )?;
        writeln!(
            out,
            "{:<24}{:<36}{:>10}{:>10}{:>10}",
            "case", "input", "µs", "limit µs", "of limit"
        )
    }
}

impl Outcome {
    pub fn new(
        case: Case,
        measured: std::result::Result<Measured, String>,
        copy_gb_per_s: f64,
    ) -> Self {
        let extra_bytes = measured.as_ref().ok().and_then(|m| m.extra_bytes);
        let micros = measured.map(|measured| measured.micros);
        let least_bytes = case.least_bytes();
        let tokens = case.tokens().zip(micros.as_ref().ok());
        Self {
            case,
            tokens_per_s: tokens.map(|(tokens, micros)| tokens as f64 * 1e6 / micros),
            micros: micros.as_ref().ok().copied(),
            extra_bytes,
            least_bytes,
            limit_micros: least_bytes.map(|bytes| bytes as f64 / copy_gb_per_s / 1e3),
            error: micros.err(),
        }
    }

    pub fn write_row(&self, out: &mut impl Write) -> Result<()> {
        let input = format!("{} {:?}", self.case.dtype.as_str(), self.case.shape);
        write!(out, "{:<24}{input:<36}", self.case.name)?;
        match (self.micros, self.limit_micros) {
            (Some(micros), Some(limit)) => {
                let share = 100. * limit / micros;
                writeln!(out, "{micros:>10.1}{limit:>10.1}{share:>9.0}%")
            }
            (Some(micros), None) => match (self.tokens_per_s, self.extra_bytes) {
                (Some(rate), _) => writeln!(out, "{micros:>10.1}{rate:>11.1} tokens/s"),
                (_, Some(bytes)) => {
                    writeln!(out, "{micros:>10.1}{:>11.1} MB more", bytes as f64 / 1e6)
                }
                _ => writeln!(out, "{micros:>10.1}"),
            },
            (None, _) => writeln!(out, "failed: {}", self.error.as_deref().unwrap_or_default()),
        }
    }
}
