//! The launches of backward passes and optimizers. Attention's are with its forward pass.

mod channels;
mod conv;
mod optimizer;
mod rows;

pub use optimizer::{OptimizerStep, Update};

use super::launcher::{Launcher, View};
use crate::error::{Error, Result};
use crate::ir::Training;

impl Launcher<'_> {
    pub(super) fn training(&mut self, op: Training, inputs: &[View], dst: &View) -> Result<()> {
        match (op, inputs) {
            (
                Training::CrossEntropy | Training::CrossEntropyBackward,
                [logits, ids, scale @ ..],
            ) => self.cross_entropy(logits, ids, scale.first(), dst),
            (Training::ChannelMoments, [src]) => self.channel_moments(src, dst),
            (Training::ChannelSums, [src, gradients, means]) => {
                self.channel_sums([src, gradients, means], dst)
            }
            (Training::BatchNormBackward, _) => self.batch_norm_backward(inputs, dst),
            (Training::MaxPoolBackward { window, stride }, [image, gradients]) => {
                self.max_pool_backward([window, stride], image, gradients, dst)
            }
            (Training::ConvWeightsBackward(conv), [image, features]) => {
                self.conv_weights_backward(&conv, image, features, dst)
            }
            _ => Err(Error::invalid(self.op_name, "wrong number of operands")),
        }
    }
}
