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
/// One type of each size, for kernels that only move bits. See [`DType::bits`].
const BITS: DTypes = DTypes::of(&[DType::U8, DType::I16, DType::U32, DType::I64]);
/// For kernels that move whole packets, read quantized blocks, or take their types as arguments.
const BYTES: DTypes = DTypes::of(&[DType::U8]);

operations! {
    Unary {
        Abs: ALL, Affine: ALL, Ceil: FLOATS, Cos: FLOATS, Elu: FLOATS, Erf: FLOATS, Exp: FLOATS,
        Floor: FLOATS, Gelu: FLOATS, GeluErf: FLOATS, Log: FLOATS, Neg: FLOATS, Normcdf: FLOATS,
        Powf: FLOATS, Recip: FLOATS, Relu: ALL, Round: FLOATS, Sigmoid: FLOATS, Sign: ALL,
        Silu: FLOATS, Sin: FLOATS, Sqr: FLOATS, Sqrt: FLOATS, Tanh: FLOATS,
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
    Access { Packed: BITS, Strided: BITS, }
    Chain { Packed: BYTES, Strided: BYTES, }
    SmallChains { Any: BYTES, }
    /// `Min` and `Max` also find where the extreme is.
    Reduce { Sum: ALL, Min: ALL, Max: ALL, }
    Normalize { Softmax: FLOATS, RmsNorm: FLOATS, LayerNorm: FLOATS, }
    Ragged { Softmax: FLOATS, }
    /// Which two elements of a head turn together.
    Rope { Halves: FLOATS, Neighbours: FLOATS, }
    Gather { Elements: BITS, Packets: BYTES, }
    Scatter { Set: BITS, Add: ALL, AddPackets: ALL, }
    SortTile { Keys: ALL, }
    /// By the size of the keys.
    SortMerge { Keys: DTypes::of(&[DType::U32, DType::I64]), }
    /// By the most rows that the kernel takes, and whether it reads packets.
    FewRows {
        Packed1: BLAS, Packed2: BLAS, Packed4: BLAS, Packed8: BLAS, Strided1: BLAS, Strided8: BLAS,
    }
    /// By which operands are contiguous across the depth, not along it.
    Gemm { TurnNeither: BLAS, TurnLeft: BLAS, TurnRight: BLAS, TurnBoth: BLAS, Strided: BLAS, }
    /// Q8_1 is Q8_0 with a field that nothing reads.
    Quantized {
        Q4_0: BYTES, Q4_1: BYTES, Q5_0: BYTES, Q5_1: BYTES, Q8_0: BYTES,
        Q2K: BYTES, Q3K: BYTES, Q4K: BYTES, Q5K: BYTES, Q6K: BYTES, Q8K: BYTES,
    }
    FloatVector { Weights: UP_TO_F32, }
    /// By the rows of a tile: half of `PANEL_SIDE`, or all.
    Panel { Short: UP_TO_F32, Tall: UP_TO_F32, }
    Activations { Bytes: UP_TO_F32, Halves: UP_TO_F32, }
    Experts {
        Starts: BYTES, Dot: UP_TO_F32, Short: UP_TO_F32, Tall: UP_TO_F32, Unaligned: UP_TO_F32,
    }
    /// By the largest head size that the kernel takes.
    Attend {
        Head32: DTypes::of(&[DType::F32]),
        Head64: UP_TO_F32, Head128: UP_TO_F32, Head256: UP_TO_F32, Head512: UP_TO_F32,
    }
    AttendFew { Head64: UP_TO_F32, Head128: UP_TO_F32, Head256: UP_TO_F32, }
    AttendOne { Query: UP_TO_F32, }
    MergeAttention { Parts: UP_TO_F32, }
    Convolve { Narrow: ALL, Wide: BLAS, Transposed: ALL, }
    Unfold { Patches: BITS, }
    Fold { Patches: BLAS, }
    Resample { Average: ALL, Max: ALL, Nearest: BITS, Bilinear: ALL, }
    Random { Uniform: FLOATS, Normal: FLOATS, }
}

families! {
    "unary" { UNARY: Unary, MapArgs, BLOCK; }
    "binary" {
        BINARY: Binary, MapArgs, BLOCK;
        BINARY_STRIDED: AnyOp, MapArgs, BLOCK;
        COMPARE: Compare, MapArgs, BLOCK;
        COMPARE_STRIDED: AnyOp, MapArgs, BLOCK;
    }
    "cast" { CAST: Cast, MapArgs, BLOCK; }
    "select" {
        SELECT: Select, MapArgs, BLOCK;
        SELECT_STRIDED: Select, MapArgs, BLOCK;
    }
    "copy" {
        COPY: Access, MapArgs, BLOCK;
        FILL: Access, MapArgs, BLOCK;
        TRANSPOSE: Access, TransposeArgs, BLOCK;
    }
    "chain" { CHAIN: Chain, ChainArgs, BLOCK; }
    "small_chains" { SMALL_CHAINS: SmallChains, SmallChainsArgs, BLOCK; }
    "reduce" {
        REDUCE_ROWS: Reduce, ReduceArgs, BLOCK;
        REDUCE_COLUMNS: Reduce, ReduceArgs, BLOCK;
        REDUCE_STRIDED: Reduce, ReduceArgs, BLOCK;
    }
    "normalize" {
        NORMALIZE: Normalize, NormalizeArgs, MAX_BLOCK;
        NORMALIZE_UNALIGNED: Normalize, NormalizeArgs, MAX_BLOCK;
        NORMALIZE_RAGGED: Ragged, NormalizeArgs, MAX_BLOCK;
    }
    "rope" {
        ROPE: Rope, RopeArgs, BLOCK;
        ROPE_UNALIGNED: Rope, RopeArgs, BLOCK;
        TOGETHER: Rope, TogetherArgs, BLOCK;
    }
    "indexing" {
        GATHER: Gather, GatherArgs, BLOCK;
        SCATTER: Scatter, ScatterArgs, BLOCK;
    }
    "sort" {
        SORT_TILE: SortTile, SortArgs, BLOCK;
        SORT_MERGE: SortMerge, SortArgs, BLOCK;
    }
    "few_rows" {
        FEW_ROWS_DOT: FewRows, ProductArgs, BLOCK;
        FEW_ROWS_AXPY: FewRows, ProductArgs, BLOCK;
    }
    "gemm" { GEMM: Gemm, ProductArgs, BLOCK; }
    "dequantize" { DEQUANTIZE: Quantized, DequantizeArgs, BLOCK; }
    "activations" { ACTIVATIONS: Activations, ActivationArgs, BLOCK; }
    "vector" {
        QUANTIZED_VECTOR: Quantized, VectorArgs, BLOCK;
        FLOAT_VECTOR: FloatVector, VectorArgs, BLOCK;
    }
    "panel" { PANEL: Panel, PanelArgs, BLOCK; }
    "quantized_panel" { QUANTIZED_PANEL: Quantized, PanelArgs, BLOCK; }
    "quantized_dot" {
        QUANTIZED_DOT_1: Quantized, LinearArgs, BLOCK;
        QUANTIZED_DOT_4: Quantized, LinearArgs, BLOCK;
        QUANTIZED_DOT_8: Quantized, LinearArgs, BLOCK;
    }
    "quantized_tiled" {
        QUANTIZED_TILED_SHORT: Quantized, LinearArgs, BLOCK;
        QUANTIZED_TILED_TALL: Quantized, LinearArgs, BLOCK;
    }
    "experts" { EXPERTS: Experts, LinearArgs, BLOCK; }
    "attention" { ATTEND: Attend, AttentionArgs, BLOCK; }
    "split_attention" {
        ATTEND_FEW: AttendFew, AttentionArgs, BLOCK;
        MERGE_ATTENTION: MergeAttention, AttentionArgs, BLOCK;
    }
    "lone_attention" { ATTEND_ONE: AttendOne, AttentionArgs, LONE_BLOCK; }
    "conv" {
        CONVOLVE: Convolve, ConvolveArgs, BLOCK;
        UNFOLD: Unfold, PatchArgs, BLOCK;
        FOLD: Fold, PatchArgs, BLOCK;
    }
    "resample" { RESAMPLE: Resample, ResampleArgs, BLOCK; }
    "random" { RANDOM: Random, RandomArgs, BLOCK; }
}
