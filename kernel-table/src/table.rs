//! The op × dtype table. Both the kernel instances and the host's names for them come from it.

use super::args::*;
use super::family::{DType, DTypes, Family, FamilyInfo, Operation, OperationSet};

const ALL: DTypes = DTypes::of(&DType::ALL);
const FLOATS: DTypes = DTypes::of(&[
    DType::BF16,
    DType::F16,
    DType::F32,
    DType::F64,
    DType::F8E4M3,
]);
const BLAS: DTypes = DTypes::of(&[DType::BF16, DType::F16, DType::F32, DType::F64]);
const UP_TO_F32: DTypes = DTypes::of(&[DType::BF16, DType::F16, DType::F32]);
const HALVES: DTypes = DTypes::of(&[DType::BF16, DType::F16]);
const F32: DTypes = DTypes::of(&[DType::F32]);
/// One type of each size, for kernels that only move bits. See [`DType::bits`].
const BITS: DTypes = DTypes::of(&[DType::U8, DType::I16, DType::U32, DType::I64]);
const FLOAT_BITS: DTypes = DTypes::of(&[DType::I16, DType::U32]);
/// For kernels that move whole vectors, read quantized blocks, or take their types as arguments.
const BYTES: DTypes = DTypes::of(&[DType::U8]);

operations! {
    Unary {
        Abs: ALL, Affine: ALL, Ceil: FLOATS, Cos: FLOATS, Elu: FLOATS, Erf: FLOATS, Exp: FLOATS,
        Floor: FLOATS, Gelu: FLOATS, GeluErf: FLOATS, Log: FLOATS, Neg: FLOATS, Normcdf: FLOATS,
        Powf: FLOATS, Recip: FLOATS, Relu: ALL, Round: FLOATS, Sigmoid: FLOATS, Sign: ALL,
        Silu: FLOATS, Sin: FLOATS, Sqr: FLOATS, Sqrt: FLOATS, Tanh: FLOATS,
        GeluSlope: UP_TO_F32, GeluErfSlope: UP_TO_F32, SiluSlope: UP_TO_F32,
    }
    Binary { Add: ALL, Sub: ALL, Mul: ALL, Div: ALL, Minimum: ALL, Maximum: ALL, }
    /// The host gets `>` and `>=` by swapping the operands.
    Compare { Eq: ALL, Ne: ALL, Lt: ALL, Le: ALL, }
    /// The op is an argument: indexing dominates these kernels, and they are slow to compile.
    AnyOp { Any: ALL, }
    /// The target types, in the order of [`DType`].
    Cast {
        ToU8: ALL, ToU32: ALL, ToI16: ALL, ToI32: ALL, ToI64: ALL,
        ToBf16: ALL, ToF16: ALL, ToF32: ALL, ToF64: ALL, ToF8e4m3: ALL,
    }
    /// By the size of the condition's type.
    Select { By8: BITS, By16: BITS, By32: BITS, By64: BITS, }
    /// `Uneven` writes vectors, and reads rows that are not aligned to them.
    Access { Vectorized: BITS, Strided: BITS, Uneven: BITS, }
    /// The same without that form.
    EvenAccess { Vectorized: BITS, Strided: BITS, }
    ExprAccess { Vectorized: BYTES, Strided: BYTES, }
    MultiTensor { Any: BYTES, }
    /// `Min` and `Max` also find where the extreme is.
    Reduce { Sum: ALL, Min: ALL, Max: ALL, }
    Normalize { Softmax: FLOATS, RmsNorm: FLOATS, LayerNorm: FLOATS, }
    /// For rows that start or end inside a vector, whose ends are peeled off.
    Peeled { Softmax: FLOATS, }
    /// In the order of `Normalize`.
    NormalizeBackward { Softmax: UP_TO_F32, RmsNorm: UP_TO_F32, LayerNorm: UP_TO_F32, }
    CrossEntropy { Loss: UP_TO_F32, Backward: UP_TO_F32, }
    ChannelAccess { Vectorized: UP_TO_F32, Unaligned: UP_TO_F32, }
    ChannelMerge { Moments: F32, }
    MomentsStep { Vectorized: UP_TO_F32, Unaligned: UP_TO_F32, Merge: F32, }
    /// Which two elements of a head rotate together: i and i + half, or 2i and 2i + 1.
    Rope { NeoX: FLOATS, Interleaved: FLOATS, }
    Gather { Elements: BITS, Vectors: BYTES, }
    GatherRows { Rows: BITS, }
    Scatter { Set: BITS, Add: ALL, AddVectors: ALL, }
    SortTile { Keys: ALL, }
    /// By the size of the keys.
    SortMerge { Keys: DTypes::of(&[DType::U32, DType::I64]), }
    /// By the most rows that the kernel takes, and whether it reads vectors.
    Gemv {
        Vectorized1: BLAS, Vectorized2: BLAS, Vectorized4: BLAS, Vectorized8: BLAS,
        Strided1: BLAS, Strided8: BLAS,
    }
    /// In row-major terms, N is an operand stored as it is multiplied, `lhs` as (m, k) or `rhs` as
    /// (k, n), and T is its transpose. So a linear layer is NT.
    Gemm { NT: BLAS, TT: BLAS, NN: BLAS, TN: BLAS, Strided: BLAS, }
    /// The same where large tiles pay.
    WideGemm { NT: HALVES, TT: HALVES, NN: HALVES, TN: HALVES, }
    /// Q8_1 is Q8_0 with a field that nothing reads.
    Quantized {
        Q4_0: BYTES, Q4_1: BYTES, Q5_0: BYTES, Q5_1: BYTES, Q8_0: BYTES,
        Q2K: BYTES, Q3K: BYTES, Q4K: BYTES, Q5K: BYTES, Q6K: BYTES, Q8K: BYTES,
        IQ4NL: BYTES, IQ4XS: BYTES, MXFP4: BYTES,
    }
    /// Weights that are not quantized.
    Floats { Weights: UP_TO_F32, }
    /// The last has the first vector of every row, then the second of every row, and so on.
    Quantize { Q8: UP_TO_F32, Q8Sliced: UP_TO_F32, F16Sliced: UP_TO_F32, F16Interleaved: UP_TO_F32, }
    Experts {
        Starts: BYTES, Gemv: UP_TO_F32, Short: UP_TO_F32, Tall: UP_TO_F32, Unaligned: UP_TO_F32,
    }
    /// By the largest head size that the kernel takes. A tall one takes twice the rows.
    AttnPrefill {
        Head32: F32,
        Head64: UP_TO_F32, Head128: UP_TO_F32, Head256: UP_TO_F32, Head512: UP_TO_F32,
        Head64Tall: UP_TO_F32,
    }
    AttnSplitKv { Head64: UP_TO_F32, Head128: UP_TO_F32, Head256: UP_TO_F32, }
    AttnMasked { Head64: UP_TO_F32, Head128: UP_TO_F32, Head256: UP_TO_F32, }
    AttnDecode { Query: UP_TO_F32, }
    /// By the query heads that a block takes. Its blocks are smaller, for when there are many.
    AttnDecodeGqa { Heads1: UP_TO_F32, Heads2: UP_TO_F32, Heads3: UP_TO_F32, Heads4: UP_TO_F32, }
    /// By what the threads of a block share out: one row's many parts, or rows that have few.
    AttnCombine { Parts: UP_TO_F32, Rows: UP_TO_F32, }
    /// The widest heads in f32 would not fit in shared memory.
    AttnBackward { Head64: UP_TO_F32, Head128: UP_TO_F32, Head256: HALVES, }
    AttnScanMask { Rows: UP_TO_F32, }
    Convolve { Narrow: ALL, Wide: BLAS, Transposed: ALL, }
    /// By the output channels of a tile.
    ConvTile { Channels32: UP_TO_F32, Channels64: UP_TO_F32, Channels128: UP_TO_F32, }
    ConvHalo {
        Channels32: UP_TO_F32, Channels64: UP_TO_F32, Channels128: UP_TO_F32, Channels80: UP_TO_F32,
    }
    /// What the depth runs through most slowly: the taps, or slices of the input channels.
    ConvWeights { ByTap: FLOAT_BITS, BySlice: FLOAT_BITS, }
    /// By the feature maps of a tile, and whether those are made of whole vectors.
    ConvBackward {
        Maps64: UP_TO_F32, Maps128: UP_TO_F32, Maps64Unaligned: UP_TO_F32, Maps128Unaligned: UP_TO_F32,
    }
    ConvBackwardDirect { Taps: BLAS, }
    MaxPoolBackward { Winners: UP_TO_F32, Pixels: UP_TO_F32, }
    Depthwise { Planes: UP_TO_F32, }
    Im2col { Patches: BITS, }
    Col2im { Patches: BLAS, }
    Resample { Average: ALL, Max: ALL, Nearest: BITS, Bilinear: ALL, }
    Random { Uniform: FLOATS, Normal: FLOATS, }
    Optimizer { Sgd: BLAS, AdamW: BLAS, }
    /// The launches that draw a token, in their order.
    SampleStep { Peaks: F32, Digits: F32, Sums: F32, Draw: F32, }
}

families! {
    "elementwise" {
        "unary" { UNARY: Unary, ElementwiseArgs, BLOCK; }
        "binary" {
            BINARY: Binary, ElementwiseArgs, BLOCK;
            BINARY_STRIDED: AnyOp, ElementwiseArgs, BLOCK;
            BINARY_UNEVEN: AnyOp, ElementwiseArgs, BLOCK;
            COMPARE: Compare, ElementwiseArgs, BLOCK;
            COMPARE_STRIDED: AnyOp, ElementwiseArgs, BLOCK;
        }
        "cast" { CAST: Cast, ElementwiseArgs, BLOCK; }
        "select" {
            SELECT: Select, ElementwiseArgs, BLOCK;
            SELECT_STRIDED: Select, ElementwiseArgs, BLOCK;
        }
        "copy" {
            COPY: Access, ElementwiseArgs, BLOCK;
            FILL: EvenAccess, ElementwiseArgs, BLOCK;
            TRANSPOSE: EvenAccess, TransposeArgs, BLOCK;
        }
        "expr" { EXPR: ExprAccess, ExprArgs, BLOCK; }
        "multi_tensor" { MULTI_TENSOR: MultiTensor, MultiTensorArgs, BLOCK; }
        "random" { RANDOM: Random, RandomArgs, BLOCK; }
    }
    "reduce" {
        "reduce" {
            REDUCE_ROWS: Reduce, ReduceArgs, BLOCK;
            REDUCE_COLUMNS: Reduce, ReduceArgs, BLOCK;
            REDUCE_STRIDED: Reduce, ReduceArgs, BLOCK;
        }
        "normalize" {
            NORMALIZE: Normalize, NormalizeArgs, MAX_BLOCK;
            NORMALIZE_UNALIGNED: Normalize, NormalizeArgs, MAX_BLOCK;
            NORMALIZE_PEELED: Peeled, NormalizeArgs, MAX_BLOCK;
        }
        "normalize_backward" {
            NORMALIZE_BACKWARD: NormalizeBackward, NormalizeBackwardArgs, BLOCK;
            NORMALIZE_BACKWARD_UNALIGNED: NormalizeBackward, NormalizeBackwardArgs, BLOCK;
        }
        "cross_entropy" { CROSS_ENTROPY: CrossEntropy, CrossEntropyArgs, MAX_BLOCK; }
        "channels" {
            CHANNEL_MOMENTS: ChannelAccess, ChannelArgs, BLOCK;
            CHANNEL_MERGE: ChannelMerge, ChannelArgs, BLOCK;
            CHANNEL_SUMS: ChannelAccess, ChannelArgs, BLOCK;
            BATCH_NORM_BACKWARD: ChannelAccess, ChannelArgs, BLOCK;
        }
        "moments" { MOMENTS: MomentsStep, MomentsArgs, BLOCK; }
    }
    "matmul" {
        "gemv" {
            GEMV_DOT: Gemv, MatmulArgs, BLOCK;
            GEMV_AXPY: Gemv, MatmulArgs, BLOCK;
        }
        "gemm" {
            GEMM_64X64: Gemm, MatmulArgs, BLOCK;
            GEMM_128X128: Gemm, MatmulArgs, BLOCK;
            GEMM_128X256: WideGemm, MatmulArgs, BLOCK;
        }
        "gemv_fused" {
            QGEMV_FUSED: Quantized, LinearArgs, BLOCK;
            GEMV_FUSED: Floats, LinearArgs, BLOCK;
        }
        "gemv_rows" {
            QGEMV_ROWS_4: Quantized, LinearArgs, BLOCK;
            QGEMV_ROWS_8: Quantized, LinearArgs, BLOCK;
            GEMV_ROWS_4: Floats, LinearArgs, BLOCK;
            GEMV_ROWS_8: Floats, LinearArgs, BLOCK;
        }
        "gemv_experts" {
            QGEMV_EXPERTS: Quantized, LinearArgs, BLOCK;
            GEMV_EXPERTS: Floats, LinearArgs, BLOCK;
        }
        "gemm_small" {
            GEMM_SMALL_SHORT: Floats, LinearArgs, BLOCK;
            GEMM_SMALL_TALL: Floats, LinearArgs, BLOCK;
        }
        "experts" { EXPERTS: Experts, GroupedMatmulArgs, BLOCK; }
    }
    "quant" {
        "dequantize" { DEQUANTIZE: Quantized, DequantizeArgs, BLOCK; }
        "quantize" { QUANTIZE: Quantize, QuantizeArgs, BLOCK; }
        "qgemm_small" {
            QGEMM_SMALL_SHORT: Quantized, LinearArgs, BLOCK;
            QGEMM_SMALL_TALL: Quantized, LinearArgs, BLOCK;
        }
        "qgemv" { QGEMV: Quantized, GroupedMatmulArgs, BLOCK; }
        "qgemm" {
            QGEMM_32X128: Quantized, GroupedMatmulArgs, BLOCK;
            QGEMM_64X128: Quantized, GroupedMatmulArgs, BLOCK;
            QGEMM_128X128: Quantized, GroupedMatmulArgs, BLOCK;
            QGEMM_128X256: Quantized, GroupedMatmulArgs, BLOCK;
        }
        "qgemm_int8" {
            QGEMM_INT8_32X128: Quantized, GroupedMatmulArgs, BLOCK;
            QGEMM_INT8_64X128: Quantized, GroupedMatmulArgs, BLOCK;
        }
    }
    "attention" {
        "rope" {
            ROPE: Rope, RopeArgs, BLOCK;
            ROPE_UNALIGNED: Rope, RopeArgs, BLOCK;
            MULTI_ROPE_COPY: Rope, MultiRopeCopyArgs, BLOCK;
        }
        "attn_prefill" {
            ATTN_PREFILL: AttnPrefill, AttentionArgs, BLOCK;
            ATTN_SCAN_MASK: AttnScanMask, MaskScanArgs, BLOCK;
        }
        "attn_backward" {
            ATTN_BACKWARD_Q: AttnBackward, AttentionBackwardArgs, BLOCK;
            ATTN_BACKWARD_KV: AttnBackward, AttentionBackwardArgs, BLOCK;
        }
        "attn_masked" { ATTN_MASKED: AttnMasked, AttentionArgs, BLOCK; }
        "attn_split_kv" {
            ATTN_SPLIT_KV: AttnSplitKv, AttentionArgs, BLOCK;
            ATTN_COMBINE: AttnCombine, CombineArgs, BLOCK;
        }
        "attn_decode" {
            ATTN_DECODE: AttnDecode, AttentionArgs, ATTN_DECODE_BLOCK;
            ATTN_DECODE_GQA: AttnDecodeGqa, AttentionArgs, BLOCK;
        }
    }
    "conv" {
        "conv" {
            CONVOLVE: Convolve, ConvolveArgs, BLOCK;
            IM2COL: Im2col, Im2colArgs, BLOCK;
            COL2IM: Col2im, Im2colArgs, BLOCK;
        }
        "conv_backward" {
            CONV_BACKWARD: ConvBackward, ConvBackwardArgs, BLOCK;
            CONV_BACKWARD_DIRECT: ConvBackwardDirect, ConvBackwardArgs, BLOCK;
        }
        "pool_backward" { MAX_POOL_BACKWARD: MaxPoolBackward, PoolBackwardArgs, BLOCK; }
        "conv_gather" { CONV_GATHER: ConvTile, ImplicitConvArgs, BLOCK; }
        "conv_halo" { CONV_HALO: ConvHalo, ImplicitConvArgs, BLOCK; }
        "conv_pointwise" { CONV_POINTWISE: ConvTile, ImplicitConvArgs, BLOCK; }
        "conv_weights" { CONV_WEIGHTS: ConvWeights, ConvWeightsArgs, BLOCK; }
        "depthwise" { DEPTHWISE: Depthwise, DepthwiseArgs, BLOCK; }
        "resample" { RESAMPLE: Resample, ResampleArgs, BLOCK; }
    }
    "index" {
        "indexing" {
            GATHER: Gather, GatherArgs, BLOCK;
            GATHER_UNEVEN: GatherRows, GatherArgs, BLOCK;
            SCATTER: Scatter, ScatterArgs, BLOCK;
        }
        "sort" {
            SORT_TILE: SortTile, SortArgs, BLOCK;
            SORT_MERGE: SortMerge, SortArgs, BLOCK;
        }
    }
    "optim" { "optim" { OPTIMIZER: Optimizer, OptimizerArgs, BLOCK; } }
    "sample" { "sample" { SAMPLE: SampleStep, SampleArgs, BLOCK; } }
}

/// The headers in the folder `generated`, with one of which each generated kernel starts.
pub const LIBRARIES: [&str; 3] = ["rows", "activations", "linears"];
