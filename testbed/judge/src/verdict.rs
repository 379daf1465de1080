//! How far a trial's outputs are from the answers, and how far they may be.

use crate::models::{self, Outputs};
use crate::Trial;
use anyhow::{ensure, Context, Result};
use candle_core::{DType, Device, Tensor, D};
use serde::{Deserialize, Serialize};
use std::panic::{catch_unwind, AssertUnwindSafe};

/// A large output is stored thinned to this, as `reference/case.py` does it.
const MAX_STORED: usize = 3000;
/// f32 sums in another order. A tanh GELU in place of the exact one is several times more.
const F32_ROUNDING: f64 = 2e-5;
/// An angle of 2,000 radians has a rounding error of 1e-4 in f32, in PyTorch too.
const F32_ROUNDING_FAR: f64 = 3e-4;
const TIMES_PYTORCHS_ERROR: f64 = 3.;
/// For a model with no reference, in roundings of the half type.
const ROUNDINGS_ALONE: f64 = 8.;

/// Of the output that is nearest to its bound. Errors are RMS, relative to the answer's RMS.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub output: String,
    pub error: f64,
    pub allowed: f64,
}

impl Verdict {
    pub fn share(&self) -> f64 {
        self.error / self.allowed
    }

    pub fn check(&self) -> Result<()> {
        let Self {
            output,
            error,
            allowed,
        } = self;
        ensure!(
            error <= allowed,
            "{output} is off by {error:.1e}, and may be by {allowed:.1e}"
        );
        Ok(())
    }
}

impl Trial<'_> {
    pub fn judge(&self) -> Result<Verdict> {
        let outputs = catch_unwind(AssertUnwindSafe(|| models::run(self)));
        let outputs = outputs.ok().context("the model panicked")??;
        let stand_in = match self.case.facts.reference {
            Some(_) => Outputs::new(),
            None => models::run(&Trial::new(self.case, DType::F32, &Device::Cpu))?,
        };
        let mut verdicts = Vec::new();
        for (output, found) in outputs {
            ensure!(
                found.device().same_device(self.device),
                "{output} left the device"
            );
            let stored = self.case.tensors.get(&format!("out.{output}"));
            let answer = stored
                .or(stand_in.get(&output))
                .context("no answer is stored")?;
            let is_typical = self.case.facts.typical && self.dtype != DType::F32;
            let error = error(&found, answer, is_typical).with_context(|| output.clone())?;
            let allowed = self.allowed(&output);
            verdicts.push(Verdict {
                output,
                error,
                allowed,
            });
        }
        let worst = verdicts
            .into_iter()
            .max_by(|a, b| a.share().total_cmp(&b.share()));
        worst.context("the model gave nothing")
    }

    fn allowed(&self, output: &str) -> f64 {
        let facts = &self.case.facts;
        let own = facts.own_errors.get(self.dtype.as_str());
        match (self.dtype, own.and_then(|errors| errors.get(output))) {
            (_, Some(error)) => TIMES_PYTORCHS_ERROR * error,
            (DType::F16, None) => ROUNDINGS_ALONE * half::f16::EPSILON.to_f64(),
            (DType::BF16, None) => ROUNDINGS_ALONE * half::bf16::EPSILON.to_f64(),
            _ if output.starts_with("at") || output == "long" => F32_ROUNDING_FAR,
            _ => F32_ROUNDING,
        }
    }
}

fn error(found: &Tensor, answer: &Tensor, is_typical: bool) -> Result<f64> {
    let mut found = found.to_device(&Device::Cpu)?.to_dtype(DType::F64)?;
    let values = found.flatten_all()?.to_vec1::<f64>()?;
    ensure!(
        values.iter().all(|x| x.is_finite()),
        "it holds NaN or an infinity"
    );
    if answer.rank() == 1 && values.len() > MAX_STORED {
        let step = values.len().div_ceil(MAX_STORED) | 1;
        found = Tensor::from_iter(values.into_iter().step_by(step), &Device::Cpu)?;
    }
    let answer = answer.to_dtype(DType::F64)?;
    let squares = (found - &answer)?.sqr()?;
    let mean = if is_typical {
        let mut rows = squares.mean(D::Minus1)?.flatten_all()?.to_vec1::<f64>()?;
        rows.sort_by(f64::total_cmp);
        rows[(rows.len() - 1) / 2]
    } else {
        squares.mean_all()?.to_scalar()?
    };
    Ok((mean / answer.sqr()?.mean_all()?.to_scalar::<f64>()?).sqrt())
}
