//! The checks of the ops that only training needs.

use super::verifier::Verifier;
use crate::error::Result;
use crate::ir::expr::is_pointwise_float;
use crate::ir::op::Resampling;
use crate::ir::size::Size;
use crate::ir::training::Training;
use crate::ir::view::{Storage, View};
use candle_kernels::hip::table::ConvBackwardDirect;
use candle_kernels::hip::{DType, Operation};

impl<N: Size, B: Storage<Size = N>> Verifier<'_, B> {
    pub(super) fn check_training(&self, op: Training<N>) -> Result<()> {
        let Some((first, others)) = self.inputs.split_first() else {
            return Err(self.refusal("wrong number of operands"));
        };
        let is_taken = match op {
            Training::ConvWeightsBackward(_) => ConvBackwardDirect::Taps.takes(first.dtype),
            _ => is_pointwise_float(first),
        };
        self.require_dtype(is_taken, first.dtype)?;
        self.require(first.count() > 0, "the tensor is empty")?;
        let out = self.output;
        let is = |view: &View<B>, dtype, dims: &[N]| view.dtype == dtype && view.dims[..] == *dims;
        let is_alike = |view: &View<B>| is(view, first.dtype, &first.dims);
        let fits = match (op, &first.dims[..], others) {
            (Training::CrossEntropy, &[rows, classes], [targets]) => {
                self.targets_fit(targets, rows, classes)? && is(out, DType::F32, &[rows])
            }
            (Training::CrossEntropyBackward, &[rows, classes], [targets, scale]) => {
                self.targets_fit(targets, rows, classes)?
                    && is(scale, DType::F32, &[])
                    && is_alike(out)
            }
            (
                Training::ChannelMoments | Training::ChannelSums | Training::BatchNormBackward,
                &[images, channels, pixels],
                _,
            ) => {
                self.require_small([images.saturating_mul(pixels), channels])?;
                let has_one = |view: &View<B>| is(view, DType::F32, &[channels]);
                let has_two = |view: &View<B>| is(view, DType::F32, &[2.into(), channels]);
                match (op, others) {
                    (Training::ChannelMoments, []) => has_two(out),
                    (Training::ChannelSums, [gradients, means]) => {
                        is_alike(gradients) && has_one(means) && has_two(out)
                    }
                    (Training::BatchNormBackward, [gradients, means, sums, factors, scales]) => {
                        [gradients, out].into_iter().all(is_alike)
                            && [means, factors, scales].into_iter().all(has_one)
                            && has_two(sums)
                    }
                    _ => false,
                }
            }
            (Training::MaxPoolBackward { window, stride }, _, [gradients]) => {
                let forward = Verifier {
                    output: gradients,
                    ..*self
                };
                forward.resampling_fits(Resampling::Max { window, stride }, first)?
                    && stride.iter().all(|&step| step > 0)
                    && gradients.dtype == first.dtype
                    && is_alike(out)
            }
            (Training::ConvWeightsBackward(conv), _, [features]) => {
                self.require_small([first.count(), features.count(), out.count()])?;
                let forward = Verifier {
                    output: features,
                    ..*self
                };
                forward.convolution_fits(&conv, first, out)?
                    && !conv.transposed
                    && [features.dtype, out.dtype] == [first.dtype; 2]
            }
            _ => false,
        };
        self.require(fits, "the shapes or dtypes do not fit")
    }

    fn targets_fit(&self, targets: &View<B>, rows: N, classes: N) -> Result<bool> {
        self.require_dtype(targets.dtype.is_integer(), targets.dtype)?;
        self.require_small([classes])?;
        Ok(targets.dims[..] == [rows])
    }
}
