//! The ops that only training needs.

use super::conv::Conv;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Training<N = usize> {
    /// Inputs: (row, class) logits, then each row's target. It gives each row's loss in f32. The
    /// largest value of the targets' type gives none.
    CrossEntropy,
    /// The same, then one f32 that multiplies the gradient of the rows' sum.
    CrossEntropyBackward,
    /// From (image, channel, pixel), the channels' means and then their variances, in f32.
    ChannelMoments,
    /// Inputs: such values, their gradients, and the means. It gives the channels' sums of the
    /// gradients, and then of their products with the centred values, in f32.
    ChannelSums,
    /// The gradient of such values. After the same inputs come those sums, the channels' reciprocal
    /// deviations, and the products of those with the weights.
    BatchNormBackward,
    /// Inputs: the images, and the gradient of what pooling made of them.
    MaxPoolBackward { window: [N; 2], stride: [N; 2] },
    /// Inputs: the images of a convolution that is not transposed, and its result's gradient.
    ConvWeightsBackward(Conv<N>),
}

impl<N> Training<N> {
    pub(super) fn map<M>(self, f: &mut impl FnMut(N) -> M) -> Training<M> {
        match self {
            Self::CrossEntropy => Training::CrossEntropy,
            Self::CrossEntropyBackward => Training::CrossEntropyBackward,
            Self::ChannelMoments => Training::ChannelMoments,
            Self::ChannelSums => Training::ChannelSums,
            Self::BatchNormBackward => Training::BatchNormBackward,
            Self::MaxPoolBackward { window, stride } => Training::MaxPoolBackward {
                window: window.map(&mut *f),
                stride: stride.map(f),
            },
            Self::ConvWeightsBackward(conv) => Training::ConvWeightsBackward(conv.map(f)),
        }
    }
}
