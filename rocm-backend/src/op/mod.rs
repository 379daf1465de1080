//! Ops as plain data: what to do, the regions that it reads, and the region that it writes.

mod attention;
mod chain;
mod check;
mod check_linear;

pub(crate) use attention::MAX_POSITIONS;
pub use attention::{Attention, AttentionInputs, OptionalInputs};
pub(crate) use chain::is_chainable;
pub use chain::Chain;

use crate::{Binary, Compare, Format, Normalize, Random, Rope, Unary, View};
use smallvec::SmallVec;
#[derive(Clone, Debug)]
pub struct Op {
    /// What errors call it.
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    /// More in place would cost every op more in moves than the few with more pay for the heap.
    pub(crate) inputs: SmallVec<[View; 3]>,
    pub(crate) output: View,
}

impl Op {
    #[inline]
    pub fn new<const N: usize>(
        name: &'static str,
        kind: Kind,
        inputs: [View; N],
        output: View,
    ) -> Self {
        let mut op = Self {
            name,
            kind,
            inputs: SmallVec::new(),
            output,
        };
        for input in inputs {
            op.inputs.push(input);
        }
        op
    }
}

/// Inputs may have any layout. So may the output of `Copy` and `Fill`; any other is contiguous
/// and, unless it is updated in place, starts its buffer.
/// Scalars are the bits of a value of the output's type.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Copy,
    Fill(u64),
    Cast,
    /// With `affine`'s factor and addend, or the parameter of `elu` or `powf`.
    Unary(Unary, [u64; 2]),
    Binary(Binary),
    Compare(Compare),
    /// Made by fusion alone.
    Chain(Chain),
    /// Inputs: condition, then the values for true and for false.
    Select,
    /// Over the dimensions that have size 1 in the output.
    Reduce(Reduction),
    /// Over the last dimension. After the input come the norms' scale and bias.
    Normalize {
        op: Normalize,
        epsilon: f32,
    },
    /// Inputs: four-dimensional heads, then cosines and sines with the last dimension halved.
    Rope(Rope),
    /// Made by fusion alone: an RMS norm of each head with this epsilon, and then a rope. The gain is
    /// the last input.
    NormedRope(Rope, f32),
    /// Inputs: source, then ids, broadcast to the output's shape if they pick and to the source's
    /// if they place. Placing updates the output where it stands.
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
    Dequantize(Format),
    /// (row, depth) times the transpose of stored weights: blocks, or with no format, floats.
    ///
    /// Plain weights are (column, depth). A mixture's are (expert, column, depth), and after them
    /// come each slot's expert, then perhaps each slot's output row, then perhaps an f32 factor
    /// for each output row. If there are n slots for each input row, n output rows share one.
    Linear(Option<Format>),
    /// Made by [`Op::attention`].
    Attend(Attention, OptionalInputs),
    /// Inputs: (batch, channel, row, column) images, then weights in Candle's order.
    Convolve(Convolution),
    /// Over the last two of four dimensions.
    Resample(Resampling),
    /// `draw` tells apart the tensors made from one seed.
    Random {
        op: Random,
        seed: u64,
        draw: u64,
        parameters: [f64; 2],
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Min,
    Max,
    ArgMin,
    ArgMax,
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
}

impl Indexing {
    pub(crate) const ALL: [Self; 8] = [
        Self::IndexSelect,
        Self::Gather,
        Self::Scatter,
        Self::ScatterAdd,
        Self::IndexAdd,
        Self::Embedding,
        Self::Expert,
        Self::Token,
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
        ][self as usize - 1]
    }

    pub(crate) fn picks(self) -> bool {
        matches!(self, Self::IndexSelect | Self::Gather | Self::Embedding)
    }
}

/// Pairs are (rows, columns).
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    pub groups: usize,
    pub transposed: bool,
}

/// Pairs are (rows, columns). A scale is input pixels an output pixel.
#[derive(Clone, Copy, Debug)]
pub enum Resampling {
    Average {
        window: [usize; 2],
        stride: [usize; 2],
    },
    Max {
        window: [usize; 2],
        stride: [usize; 2],
    },
    Nearest {
        scales: [f64; 2],
    },
    Bilinear {
        scales: [f64; 2],
        align_corners: bool,
    },
}
