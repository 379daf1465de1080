//! An optimizer's step. It writes to several buffers for each variable, which no op on a tape can.

use super::buffer::Buffer;
use super::ops::Device;
use crate::error::{Error, Result};
use crate::ir::DType;
use crate::lower::{OptimizerStep, Update};

impl Update<&Buffer> {
    fn buffers(&self) -> impl Iterator<Item = (&Buffer, DType)> {
        let moments = self.moments.into_iter().flatten();
        ([self.values, self.gradients]
            .map(|buffer| (buffer, self.dtype))
            .into_iter())
        .chain(moments.map(|buffer| (buffer, self.dtype.accumulator())))
        .chain(self.remainders.map(|buffer| (buffer, DType::F16)))
    }

    fn suits(&self, step: OptimizerStep) -> bool {
        self.moments.is_some() == matches!(step, OptimizerStep::AdamW { .. })
            && self.remainders.is_some() == matches!(self.dtype, DType::F16 | DType::BF16)
            && (self.buffers()).all(|(buffer, dtype)| buffer.bytes() / dtype.size() >= self.count)
    }
}

impl Device {
    /// If any of the buffers has failed, it gives that error and changes nothing. So it waits for
    /// the GPU where a gradient rests on ids that are still to be checked.
    pub fn optimize(
        &self,
        name: &'static str,
        step: OptimizerStep,
        updates: &[Update<&Buffer>],
    ) -> Result<()> {
        if !updates.iter().all(|update| update.suits(step)) {
            return Err(Error::invalid(name, "a variable's buffers do not fit it"));
        }
        let buffers = updates.iter().flat_map(Update::buffers);
        self.lend(&Vec::from_iter(buffers.map(|(buffer, _)| buffer)))?;
        let placed = (updates.iter()).map(|update| update.map(|buffer| buffer.slot().address()));
        let placed = Vec::from_iter(placed);
        let mut drained = self.gpu.drain();
        drained.launch(name, &self.client, |launcher| {
            launcher.optimize(step, &placed)
        })
    }
}
