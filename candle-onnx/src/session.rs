//! A model together with its weights on a device.

use crate::eval::{eval_with, get_tensor, graph_of};
use crate::onnx::ModelProto;
use crate::run::{upload, Weights};
use candle::{Device, Result, Tensor};
use std::collections::HashMap;

/// A model that is ready to run on one device. Threads may share it.
///
/// [`simple_eval`](crate::simple_eval) must read all the weights at each call, to see whether they
/// have changed. A session owns them, so it need not, and it frees them when it is dropped.
pub struct Session {
    model: ModelProto,
    weights: Weights,
    device: Device,
}

impl Session {
    /// Uploads the weights.
    pub fn new(model: ModelProto, device: &Device) -> Result<Self> {
        Ok(Self {
            weights: upload(graph_of(&model)?, device, get_tensor)?,
            model,
            device: device.clone(),
        })
    }

    /// The inputs may be on the session's device or on the CPU. The outputs are on the first.
    pub fn run(&self, inputs: HashMap<String, Tensor>) -> Result<HashMap<String, Tensor>> {
        eval_with(&self.model, &self.weights, &self.device, inputs)
    }
}
