//! The algorithms that there are to choose from.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatmulAlgo {
    /// Up to 8 rows or columns of floats, in any layout.
    Gemv,
    /// One row of a linear layer, float or quantized, with its norm and its epilogue.
    GemvFused,
    /// Up to 8 rows of a linear layer, float or quantized, with its epilogue.
    GemvRows,
    /// A pass over an expert's weights for each slot, with the sum of the slots and its epilogue.
    GemvExperts,
    /// Small tiles of a linear layer, float or quantized, with its epilogue.
    GemmSmall,
    /// Our tiled kernel for floats, in any layout.
    Gemm,
    /// rocBLAS.
    Blas,
    /// A pass over quantized weights, or over an expert's, for each row, in any layout and order.
    QGemv,
    /// Our tiled kernel for quantized weights, and for experts.
    QGemm,
    /// The same for quantized weights by dot products of bytes, to which it rounds the activations.
    QGemmInt8,
    /// Quantized weights written out as bf16, part by part, for a float GEMM.
    DequantGemm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttentionAlgo {
    /// One query for each head, with no matrix tiles.
    Decode,
    /// Few rows, whose keys the waves of a block share out.
    SplitKv,
    Prefill,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConvAlgo {
    /// An implicit GEMM for one tap and a stride of 1.
    Pointwise,
    /// An implicit GEMM for a stride of 1, whose taps share their pixels in shared memory.
    Halo,
    /// An implicit GEMM that gathers each tap's pixels.
    Gather,
    /// One input channel to a group, and 3, 5 or 7 rows of taps.
    Depthwise,
    /// im2col and a GEMM, or for a transposed convolution a GEMM and col2im.
    Im2col,
    Direct,
    /// AMD's library, which is loaded when it is first wanted.
    Miopen,
}

impl MatmulAlgo {
    pub const ALL: [Self; 11] = [
        Self::Gemv,
        Self::GemvFused,
        Self::GemvRows,
        Self::GemvExperts,
        Self::GemmSmall,
        Self::Gemm,
        Self::Blas,
        Self::QGemv,
        Self::QGemm,
        Self::QGemmInt8,
        Self::DequantGemm,
    ];

    /// Whether its launch can take several linear layers, and the ops around them.
    pub(crate) fn is_fusable(self) -> bool {
        use MatmulAlgo::*;
        matches!(self, GemvFused | GemvRows | GemvExperts | GemmSmall)
    }
}

impl AttentionAlgo {
    pub const ALL: [Self; 3] = [Self::Decode, Self::SplitKv, Self::Prefill];
}

impl ConvAlgo {
    pub const ALL: [Self; 7] = [
        Self::Pointwise,
        Self::Halo,
        Self::Gather,
        Self::Depthwise,
        Self::Im2col,
        Self::Direct,
        Self::Miopen,
    ];
}

/// Algorithms that are chosen for every problem that they support, whatever the thresholds say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Forced {
    pub matmul: Option<MatmulAlgo>,
    pub attention: Option<AttentionAlgo>,
    pub conv: Option<ConvAlgo>,
    /// For a tiled kernel: a place among its shapes, and the splits of k. Each is cut to the most
    /// that the problem allows.
    pub tile: Option<usize>,
    pub splits: Option<usize>,
}
