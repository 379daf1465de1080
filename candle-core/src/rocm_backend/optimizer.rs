//! Optimizers' steps, for candle-nn. Not a stable API.

use super::dtype;
use super::held::Held;
use crate::{DType, Result, Tensor};
use rocm_backend::Update;

pub use rocm_backend::OptimizerStep;

/// The state is as [`Update`] describes it.
pub struct Variable<'a> {
    pub values: &'a Tensor,
    pub gradients: &'a Tensor,
    pub moments: Option<[&'a Tensor; 2]>,
    pub remainders: Option<&'a Tensor>,
}

fn starts_storage(tensor: &Tensor) -> bool {
    tensor.is_contiguous() && tensor.layout().start_offset() == 0
}

/// Whether [`optimize`] takes the variable.
pub fn suits(values: &Tensor) -> bool {
    values.device().is_rocm()
        && matches!(
            values.dtype(),
            DType::F16 | DType::BF16 | DType::F32 | DType::F64
        )
        && values.elem_count() > 0
        && starts_storage(values)
}

/// The variables are on one GPU, and their gradients are like them. If it fails, none has changed.
pub fn optimize(name: &'static str, step: OptimizerStep, variables: &[Variable]) -> Result<()> {
    let dense = variables.iter().map(|variable| match variable.gradients {
        gradients if starts_storage(gradients) => Ok(gradients.clone()),
        gradients => gradients.force_contiguous(),
    });
    let dense = dense.collect::<Result<Vec<_>>>()?;
    let hold = |tensor| Held::new(tensor, name);
    let mut held = Vec::with_capacity(variables.len());
    for (variable, gradients) in variables.iter().zip(&dense) {
        held.push(Update {
            dtype: dtype::element(variable.values.dtype(), name)?,
            count: variable.values.elem_count(),
            values: hold(variable.values)?,
            gradients: hold(gradients)?,
            moments: match variable.moments {
                Some([first, second]) => Some([hold(first)?, hold(second)?]),
                None => None,
            },
            remainders: variable.remainders.map(hold).transpose()?,
        });
    }
    let updates = held
        .iter()
        .map(|update| update.map(|held| &held.storage.buffer));
    let updates = Vec::from_iter(updates);
    match held.first() {
        Some(first) => Ok((first.values.storage.device.backend()).optimize(name, step, &updates)?),
        None => Ok(()),
    }
}
