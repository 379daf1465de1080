//! What an op needs of the `Device` that submitted it, which it may outlive.

use crate::fault::FaultSlot;
use crate::gpu::{Counters, Gpu, Queue};
use crate::launch::{Launcher, Limits};
use crate::{Error, Result};
use parking_lot::Mutex;
use std::sync::Arc;

pub struct Submitter {
    pub gpu: &'static Gpu,
    pub fault: &'static FaultSlot,
    pub limits: Limits,
    pub counters: Mutex<Counters>,
    /// The first op to fail since the last report.
    pub deferred: Mutex<Option<Arc<Error>>>,
}

impl Submitter {
    pub fn new(gpu: &'static Gpu, limits: Limits) -> Result<Self> {
        gpu.make_current()?;
        let spare = gpu.spare_fault_slots.lock().pop();
        let fault = match spare {
            Some(slot) => gpu.stream.synchronize().map(|()| slot)?,
            None => Box::leak(Box::new(FaultSlot::new(gpu.hip)?)),
        };
        fault.clear();
        Ok(Self {
            gpu,
            fault,
            limits,
            counters: Mutex::default(),
            deferred: Mutex::default(),
        })
    }

    pub fn launch(
        &self,
        queue: &mut Queue,
        op_name: &'static str,
        launch: impl FnOnce(&mut Launcher) -> Result<()>,
    ) -> Result<()> {
        launch(&mut Launcher {
            gpu: self.gpu,
            queue,
            counters: &mut self.counters.lock(),
            fault: self.fault.address(),
            limits: &self.limits,
            op_name,
        })
    }
}

impl Drop for Submitter {
    fn drop(&mut self) {
        self.gpu.spare_fault_slots.lock().push(self.fault);
    }
}
