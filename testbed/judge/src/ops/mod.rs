//! Candle's ops and their gradients, against PyTorch's in f64.

mod calls;

use crate::stored;
use anyhow::{ensure, Context, Result};
use candle_core::{DType, Device, Tensor, Var};
use serde::Deserialize;
use serde_json::Value;
use std::collections::HashMap;

/// Roundings of the working type that an op of several steps may add, at the size of its values.
const ROUNDINGS: f64 = 32.;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    /// Each error counts against the largest result.
    Ordinary,
    /// Infinities, NaN, and very large and small values. Each counts against its own result.
    Edges,
    /// As `Edges`, with finite values and gradients.
    Steep,
}

#[derive(Deserialize)]
struct OpCase {
    op: String,
    kind: Kind,
    args: Value,
    /// Each with whether it is a float.
    inputs: Vec<(Vec<usize>, bool)>,
    shape: Vec<usize>,
    /// PyTorch's largest error in each half type.
    own_errors: HashMap<String, f64>,
}

#[derive(Deserialize)]
struct Stored {
    cases: Vec<OpCase>,
}

/// Gives how many trials ran, and a line for each that failed.
pub fn judge(device: &Device) -> Result<(usize, Vec<String>)> {
    let (Stored { cases }, tensors) = stored::read(&stored::path("ops.safetensors"))?;
    let (mut count, mut failures) = (0, Vec::new());
    for (index, case) in cases.iter().enumerate() {
        let inputs = tensors[&format!("{index}.in")].to_dtype(DType::F64)?;
        let answers = tensors[&format!("{index}.out")].to_vec1()?;
        let views = [DType::F64, DType::F32, DType::F16, DType::BF16].map(|dtype| (dtype, false));
        for (dtype, is_strided) in views.into_iter().chain([(DType::F64, true)]) {
            let inputs = case.operands(&inputs, dtype, device)?;
            match case.check(&inputs, is_strided, dtype, &answers) {
                // The CPU takes some operands only if they are contiguous, and says so.
                Err(error)
                    if is_strided
                        && !device.is_rocm()
                        && format!("{error:#}").contains("contiguous") => {}
                Err(error) => {
                    let OpCase { op, kind, args, .. } = case;
                    let (error, view) = (
                        format!("{error:#}"),
                        if is_strided { ", strided" } else { "" },
                    );
                    let cause = error.lines().next().unwrap_or_default();
                    failures.push(format!("{op} {args}, {kind:?}, {dtype:?}{view}: {cause}"));
                }
                Ok(()) => count += 1,
            }
        }
    }
    Ok((count, failures))
}

/// The same values, with the first dimension innermost in memory and an offset.
fn strided(x: &Tensor) -> candle_core::Result<Tensor> {
    let last = x.rank() - 1;
    let turned = x
        .transpose(0, last)?
        .pad_with_zeros(0, 1, 0)?
        .contiguous()?;
    turned.narrow(0, 1, x.dim(last)?)?.transpose(0, last)
}

impl OpCase {
    fn operands(&self, all: &Tensor, dtype: DType, device: &Device) -> Result<Vec<Var>> {
        let (mut operands, mut start) = (Vec::new(), 0);
        for (shape, is_float) in &self.inputs {
            let count = shape.iter().product();
            let values = all.narrow(0, start, count)?.reshape(&shape[..])?;
            let values = values.to_dtype(if *is_float { dtype } else { DType::U32 })?;
            operands.push(Var::from_tensor(&values.to_device(device)?)?);
            start += count;
        }
        Ok(operands)
    }

    fn check(
        &self,
        variables: &[Var],
        is_strided: bool,
        dtype: DType,
        answers: &[f64],
    ) -> Result<()> {
        let (results, gradients) = answers.split_at(self.shape.iter().product());
        let with_gradients = !gradients.is_empty() && (dtype == DType::F64 || dtype == DType::F32);
        let operand = |x: &Var| {
            let is_float = x.dtype().is_float();
            let x = if with_gradients && is_float {
                x.as_tensor().clone()
            } else {
                x.as_detached_tensor()
            };
            if is_strided && is_float {
                strided(&x)
            } else {
                Ok(x)
            }
        };
        let operands: Vec<_> = variables.iter().map(operand).collect::<Result<_, _>>()?;
        let result = calls::call(&self.op, &operands, &self.args)?;
        ensure!(
            result.dims() == self.shape,
            "the shape is {:?}",
            result.dims()
        );
        ensure!(
            result.dtype().is_int() || result.dtype() == dtype,
            "it gave {:?}",
            result.dtype()
        );
        self.compare(&values(&result)?, results, dtype)?;
        if !with_gradients {
            return Ok(());
        }
        let weights = (0..results.len()).map(|i| (i * 5 % 7) as f64 - 2.5);
        let weights = Tensor::from_iter(weights, result.device())?.to_dtype(dtype)?;
        let store = result.flatten_all()?.mul(&weights)?.sum_all()?.backward()?;
        let mut found = Vec::new();
        for variable in variables.iter().filter(|x| x.dtype().is_float()) {
            found.extend(values(
                store.get(variable).context("a gradient is missing")?,
            )?);
        }
        self.compare(&found, gradients, dtype)
            .context("in the gradient")
    }

    fn compare(&self, found: &[f64], answers: &[f64], dtype: DType) -> Result<()> {
        ensure!(
            found.len() == answers.len(),
            "it has {} values",
            found.len()
        );
        let (epsilon, tiny) = match dtype {
            DType::F16 => (2f64.powi(-10), 2f64.powi(-24)),
            DType::BF16 => (2f64.powi(-7), 0.),
            _ => (0., 0.),
        };
        let working = if dtype == DType::F64 {
            f64::EPSILON
        } else {
            f32::EPSILON.into()
        };
        let exact = Tensor::new(answers, &Device::Cpu)?;
        let nearest = values(&exact.to_dtype(dtype)?)?;
        let largest = answers.iter().fold(0f64, |most, x| most.max(x.abs()));
        let own = self.own_errors.get(dtype.as_str()).copied().unwrap_or(0.);
        for (place, (&got, &want)) in found.iter().zip(answers).enumerate() {
            let size = if self.kind == Kind::Ordinary {
                largest
            } else {
                want.abs()
            };
            // A function such as GELU subtracts from one on its way to a small result.
            let mut noise = ROUNDINGS * working * size.max(1.);
            // `pow` is the exponential of a rounded logarithm, and f64 has no wider type for that.
            if self.op == "pow" && dtype == DType::F64 {
                noise += size.max(1.).ln() * working * size;
            }
            let allowed = (3. * own).max(epsilon * size + tiny) + noise;
            let is_same = got == nearest[place] || (got.is_nan() && want.is_nan());
            ensure!(
                is_same || (nearest[place].is_finite() && (got - want).abs() <= allowed),
                "element {place} is {got}, and should be {want}"
            );
        }
        Ok(())
    }
}

fn values(x: &Tensor) -> Result<Vec<f64>> {
    Ok(x.to_device(&Device::Cpu)?
        .to_dtype(DType::F64)?
        .flatten_all()?
        .to_vec1()?)
}
