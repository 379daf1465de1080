//! Saving and restoring what AdamW has learnt of its variables.

use crate::optim::AdamW;
use candle::{bail, DType, Device, Result, Tensor, Var};
use std::collections::HashMap;

const STEP: &str = "step";

impl AdamW {
    fn parts(&self) -> impl Iterator<Item = (String, &Var)> {
        self.vars.iter().enumerate().flat_map(|(index, own)| {
            let parts = [
                ("exp_avg", Some(&own.first_moment)),
                ("exp_avg_sq", Some(&own.second_moment)),
                ("remainders", own.remainders.as_ref()),
            ];
            (parts.into_iter())
                .filter_map(move |(name, part)| Some((format!("{index}.{name}"), part?)))
        })
    }

    /// A copy on the CPU of the step count and the moments, ready to be saved as safetensors. It
    /// holds neither the variables nor the parameters.
    pub fn state(&self) -> Result<HashMap<String, Tensor>> {
        let mut state =
            HashMap::from([(STEP.into(), Tensor::new(self.step_t as i64, &Device::Cpu)?)]);
        for (name, part) in self.parts() {
            let copy = match part.as_detached_tensor() {
                part if part.device().is_cpu() => part.copy()?,
                part => part.to_device(&Device::Cpu)?,
            };
            state.insert(name, copy);
        }
        Ok(state)
    }

    /// Takes the [`state`](Self::state) of an optimizer that had such variables, in the same order.
    /// One that does not fit is refused, and changes nothing.
    pub fn set_state(&mut self, state: &HashMap<String, Tensor>) -> Result<()> {
        let get = |name: &str, dtype: DType, dims: &[usize]| match state.get(name) {
            Some(saved) if (saved.dtype(), saved.dims()) == (dtype, dims) => Ok(saved),
            Some(saved) => bail!("AdamW: `{name}` is {saved:?}, but must be {dtype:?} {dims:?}"),
            None => bail!("AdamW: the state has no `{name}`"),
        };
        let step = get(STEP, DType::I64, &[])?.to_scalar::<i64>()?;
        let Ok(step) = usize::try_from(step) else {
            bail!("AdamW: `{STEP}` is {step}")
        };
        let parts = self
            .parts()
            .map(|(name, part)| Ok((part, get(&name, part.dtype(), part.dims())?)));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        if parts.len() + 1 != state.len() {
            bail!(
                "AdamW: the state is of more variables than the {}",
                self.vars.len()
            )
        }
        for (part, saved) in parts {
            crate::updates::set(part, &saved.to_device(part.device())?)?;
        }
        self.step_t = step;
        Ok(())
    }
}
