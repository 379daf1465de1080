//! The kinds of op, and what their operands are.

use super::attention::{Attention, HeadOrder, OptionalInputs};
use super::conv::Conv;
use super::expr::{is_pointwise_float, Action, Expr};
use super::quant::QuantType;
use super::size::Scalar;
use super::training::Training;
use super::view::{Storage, View};
use candle_kernels::hip::table::{Binary, Compare, Normalize, Random, Rope, Unary};

#[derive(Clone, Debug, PartialEq)]
pub struct Op<B: Storage> {
    /// What errors call it.
    pub name: &'static str,
    pub kind: Kind<B::Size>,
    pub inputs: Vec<View<B>>,
    pub output: View<B>,
    /// Whether the output is a tensor that the caller already had. If the op cannot run, such a
    /// tensor keeps what it held, where any other output fails with the op.
    pub is_update: bool,
}

impl<B: Storage> Op<B> {
    /// The inputs, and then the output.
    pub fn views(&self) -> impl Iterator<Item = &View<B>> {
        self.inputs.iter().chain([&self.output])
    }

    /// `None` if the op is not elementwise, or expressions cannot do it.
    pub fn as_expr(&self) -> Option<Expr<B::Size>> {
        let action = match self.kind {
            Kind::Pointwise(expr) => return Some(expr),
            Kind::Copy | Kind::Cast => Action::Cast,
            Kind::Unary(op, scalars) => Action::Unary(op, scalars),
            Kind::Binary(op) => Action::Binary(op),
            _ => return None,
        };
        self.views().all(is_pointwise_float).then_some(())?;
        Expr::single(action, self.output.dtype)
    }
}

/// Inputs may have any layout. So may the output of `Copy`, `Fill` and `Pointwise`; those of ropes
/// and of attention say what they allow; any other is contiguous and, unless it is a scatter's,
/// starts its buffer.
///
/// `N` is the type of its numbers. `Kind<()>` is what remains without them, for a plan's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind<N = usize> {
    Copy,
    /// A copy that is already done, since both views are of the same memory.
    Share,
    /// With the bits of a value of the output's type.
    Fill(Scalar<N>),
    Cast,
    /// With `affine`'s factor and addend, or the parameter of `elu` or `powf`, in the type that
    /// the op computes in.
    Unary(Unary, [Scalar<N>; 2]),
    Binary(Binary),
    Compare(Compare),
    /// Made by fusion alone.
    Pointwise(Expr<N>),
    /// Inputs: condition, then the values for true and for false.
    Select,
    /// Over the dimensions that have size 1 in the output.
    Reduce(Reduction),
    /// Over the last dimension, with an `f32` epsilon. The norms' scale and bias may follow the input.
    Normalize(Normalize, Scalar<N>),
    /// Its gradient by the input. Inputs: that input, or for softmax the result; the result's
    /// gradient; and a norm's scale.
    NormalizeBackward(Normalize, Scalar<N>),
    /// What an RMS or layer norm would take from each row and then multiply it by, as (row, 2) in
    /// f32. Made by fusion alone.
    Moments(Normalize, Scalar<N>),
    /// Inputs: four-dimensional heads, then cosines and sines with the last dimension halved.
    /// Each head of the output is contiguous.
    Rope(Rope),
    /// An RMS norm of each head with this `f32` epsilon, and then a rope. The gain is the last input.
    NormRope(Rope, Scalar<N>),
    /// Inputs: source, then ids, broadcast to the output's shape for a gather and to the source's
    /// for a scatter. A scatter updates the output where it stands.
    Index {
        op: Indexing,
        dim: usize,
    },
    /// Stable, along the last dimension, with NaN last.
    ArgSort {
        descending: bool,
    },
    /// Operands have the same batch dimensions.
    Matmul,
    /// Inputs: blocks, as (row, byte), then perhaps the u32 ids of the rows to take.
    Dequantize(QuantType),
    /// (m, k) times the transpose of a `QTensor`'s (n, k) weights: blocks, or with no type, floats.
    QMatmul(Option<QuantType>),
    /// The same with (expert, n, k) weights. After them come each slot's expert, then perhaps each
    /// slot's u32 output row, then perhaps an f32 factor for each output row. If there are several
    /// slots for each input row, that many consecutive output rows share one.
    GroupedMatmul(Option<QuantType>),
    /// The same with no output rows given, and the sum of each few consecutive slots as a row of the
    /// output. Made by fusion alone.
    GroupedMatmulSum(Option<QuantType>),
    /// [`AttentionInputs::into_list`](super::AttentionInputs::into_list) puts its inputs in order.
    Attention(Attention<N>, OptionalInputs),
    /// After attention's inputs come its result and the gradient of that. The output holds the
    /// gradients of `q`, `k` and `v`, one after the other, each dense and in this order.
    AttentionBackward(Attention<N>, OptionalInputs, HeadOrder),
    /// Inputs: (batch, channel, row, column) images, then weights in Candle's order.
    Conv(Conv<N>),
    /// The same, as the first input of an expression. Its others follow the weights, each as
    /// (batch, channel, pixel). Made by fusion alone.
    ConvEpilogue(Conv<N>, Expr<N>),
    /// Over the last two of four dimensions.
    Resample(Resampling<N>),
    /// A position in a row of f32 logits, or `u32::MAX` if their softmax is not a distribution.
    Sample(Sampling<N>),
    Training(Training<N>),
    /// `draw` tells apart the tensors made from one seed. The parameters are `f64`s.
    Random {
        op: Random,
        seed: Scalar<N>,
        draw: Scalar<N>,
        parameters: [Scalar<N>; 2],
    },
}

impl<N: Copy> Kind<N> {
    /// Visits the numbers in a fixed order.
    #[inline]
    pub(crate) fn map<M: Copy>(&self, f: &mut impl FnMut(N) -> M) -> Kind<M> {
        match *self {
            Self::Copy => Kind::Copy,
            Self::Share => Kind::Share,
            Self::Fill(value) => Kind::Fill(value.map(f)),
            Self::Cast => Kind::Cast,
            Self::Unary(op, [a, b]) => Kind::Unary(op, [a.map(f), b.map(f)]),
            Self::Binary(op) => Kind::Binary(op),
            Self::Compare(op) => Kind::Compare(op),
            Self::Pointwise(ref expr) => Kind::Pointwise(expr.map(f)),
            Self::Select => Kind::Select,
            Self::Reduce(op) => Kind::Reduce(op),
            Self::Normalize(op, epsilon) => Kind::Normalize(op, epsilon.map(f)),
            Self::NormalizeBackward(op, epsilon) => Kind::NormalizeBackward(op, epsilon.map(f)),
            Self::Moments(op, epsilon) => Kind::Moments(op, epsilon.map(f)),
            Self::Rope(style) => Kind::Rope(style),
            Self::NormRope(style, epsilon) => Kind::NormRope(style, epsilon.map(f)),
            Self::Index { op, dim } => Kind::Index { op, dim },
            Self::ArgSort { descending } => Kind::ArgSort { descending },
            Self::Matmul => Kind::Matmul,
            Self::Dequantize(quant) => Kind::Dequantize(quant),
            Self::QMatmul(quant) => Kind::QMatmul(quant),
            Self::GroupedMatmul(quant) => Kind::GroupedMatmul(quant),
            Self::GroupedMatmulSum(quant) => Kind::GroupedMatmulSum(quant),
            Self::Sample(how) => Kind::Sample(Sampling {
                top_k: f(how.top_k),
                top_p: how.top_p.map(f),
                draw: how.draw.map(f),
            }),
            Self::Attention(attention, has) => Kind::Attention(attention.map(f), has),
            Self::AttentionBackward(attention, has, order) => {
                Kind::AttentionBackward(attention.map(f), has, order)
            }
            Self::Training(op) => Kind::Training(op.map(f)),
            Self::Conv(conv) => Kind::Conv(conv.map(f)),
            Self::ConvEpilogue(conv, ref expr) => Kind::ConvEpilogue(conv.map(f), expr.map(f)),
            Self::Resample(op) => Kind::Resample(op.map(f)),
            Self::Random {
                op,
                seed,
                draw,
                parameters,
            } => Kind::Random {
                op,
                seed: seed.map(f),
                draw: draw.map(f),
                parameters: parameters.map(|value| value.map(f)),
            },
        }
    }

    /// Whether the result depends on what the output held.
    pub(crate) fn is_scatter(&self) -> bool {
        matches!(self, Self::Index { op, .. } if !op.is_gather())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Min,
    Max,
    ArgMin,
    ArgMax,
}

/// The likeliest tokens are kept, while they are fewer than `top_k` and their probabilities add up
/// to less than `top_p`. Of equals, the first is the likelier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling<N = usize> {
    pub top_k: N,
    /// An `f64`, which keeps all unless it is between 0 and 1.
    pub top_p: Scalar<N>,
    /// A uniformly random `u32`.
    pub draw: Scalar<N>,
}

/// Kernels report a fault by these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Indexing {
    IndexSelect = 1,
    Gather,
    Scatter,
    ScatterAdd,
    IndexAdd,
    Embedding,
    Expert,
    Token,
    Target,
}

impl Indexing {
    pub(crate) const ALL: [Self; 9] = [
        Self::IndexSelect,
        Self::Gather,
        Self::Scatter,
        Self::ScatterAdd,
        Self::IndexAdd,
        Self::Embedding,
        Self::Expert,
        Self::Token,
        Self::Target,
    ];

    pub fn name(self) -> &'static str {
        [
            "index-select",
            "gather",
            "scatter",
            "scatter-add",
            "index-add",
            "quantized embedding",
            "moe (expert ids)",
            "moe (token ids)",
            "cross-entropy",
        ][self as usize - 1]
    }

    pub(crate) fn is_gather(self) -> bool {
        matches!(self, Self::IndexSelect | Self::Gather | Self::Embedding)
    }
}

/// Pairs are (rows, columns). A scale is an `f64`: input pixels per output pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resampling<N = usize> {
    Average {
        window: [N; 2],
        stride: [N; 2],
    },
    Max {
        window: [N; 2],
        stride: [N; 2],
    },
    Nearest {
        scales: [Scalar<N>; 2],
    },
    Bilinear {
        scales: [Scalar<N>; 2],
        align_corners: bool,
    },
}

impl<N> Resampling<N> {
    fn map<M>(self, f: &mut impl FnMut(N) -> M) -> Resampling<M> {
        match self {
            Self::Average { window, stride } => Resampling::Average {
                window: window.map(&mut *f),
                stride: stride.map(f),
            },
            Self::Max { window, stride } => Resampling::Max {
                window: window.map(&mut *f),
                stride: stride.map(f),
            },
            Self::Nearest { scales } => Resampling::Nearest {
                scales: scales.map(|scale| scale.map(f)),
            },
            Self::Bilinear {
                scales,
                align_corners,
            } => Resampling::Bilinear {
                scales: scales.map(|scale| scale.map(f)),
                align_corners,
            },
        }
    }
}
