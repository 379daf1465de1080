//! The algorithms that there are to choose from, and the thresholds that choose.
//!
//! Any values here give right results. None was measured on an AMD GPU.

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
    /// im2col and a GEMM, or for a transposed convolution a GEMM and col2im.
    Gemm,
    Direct,
}

impl MatmulAlgo {
    pub const ALL: [Self; 10] = [
        Self::Gemv,
        Self::GemvFused,
        Self::GemvRows,
        Self::GemvExperts,
        Self::GemmSmall,
        Self::Gemm,
        Self::Blas,
        Self::QGemv,
        Self::QGemm,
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
    pub const ALL: [Self; 2] = [Self::Gemm, Self::Direct];
}

/// Algorithms that are chosen for every problem that they support, whatever the thresholds say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Forced {
    pub matmul: Option<MatmulAlgo>,
    pub attention: Option<AttentionAlgo>,
    pub conv: Option<ConvAlgo>,
}

#[derive(Clone, Debug)]
pub struct Tuning {
    pub forced: Forced,
    pub matmul: MatmulTuning,
    pub attention: AttentionTuning,
    pub elementwise: ElementwiseTuning,
    /// The most that a convolution's patches, or dequantized or widened operands, take at a time.
    pub scratch_bytes: usize,
    /// Loads that a thread of a reduction should have to do before a line is shared more widely.
    pub reduce_loads: usize,
    /// In a softmax's shorter rows, too many of the elements lie outside the whole vectors.
    pub min_peeled_vectors: usize,
    /// A norm's kernel gives a row to one block, which for longer ones would leave the GPU idle.
    pub max_fused_norm_row: usize,
    /// Up to this many ids in a scatter's line, searching it for duplicates is cheaper than sorting.
    pub max_searched_ids: usize,
}

#[derive(Clone, Debug)]
pub struct MatmulTuning {
    pub uses_blas: bool,
    /// More rocBLAS calls than this cost more than copying an operand so that one call will do.
    pub max_blas_calls: usize,
    /// From how many rows on `DequantGemm` pays. That takes matrix cores that are much faster than
    /// `QGemm` can feed, and memory fast enough for the extra pass.
    pub min_dequant_gemm_m: Option<usize>,
    /// With more slots for each expert, tiles read less than a pass over the weights for each slot.
    pub max_gemv_slots_per_expert: usize,
    /// `GemvFused` stages the row in every block, so it starts only enough to fill the GPU.
    pub gemv_blocks_per_compute_unit: usize,
    pub min_gemv_busy_threads: usize,
    /// How much depth a compute unit goes through in `GemmSmall`, in about the time that a rocBLAS
    /// call and an epilogue's launch take to start.
    pub max_small_depth_bytes: usize,
    /// Starting and finishing one of its tiles takes about as long as this much depth.
    pub small_tile_overhead_bytes: usize,
    /// With fewer rows of floats than this, `Gemv`'s plain arithmetic keeps up with memory.
    pub min_small_m: usize,
    /// Each of its tiles of rows decodes quantized weights again, so more rows take `QGemm`.
    pub max_small_quantized_m: usize,
    /// `QGemm` splits k until it has this many blocks for each compute unit: short and tall tiles.
    pub qgemm_blocks_per_compute_unit: [usize; 2],
}

#[derive(Clone, Debug)]
pub struct AttentionTuning {
    /// With fewer keys, in all or for each row, partial results cost more than they save.
    pub min_keys_per_split: usize,
    pub min_keys_per_row: usize,
    /// In `Decode`, a block for each head of a GQA group would read the keys again. Up to this many
    /// bytes of keys in all, that takes less time than fewer blocks would.
    pub max_decode_bytes_reread: usize,
    /// With fewer keys, the launch that merges `Decode`'s splits costs more than they save.
    pub min_decode_keys_to_split: usize,
    pub min_keys_per_decode_split: usize,
}

#[derive(Clone, Debug)]
pub struct ElementwiseTuning {
    /// From this size on, a transposed input is worth a pass through the transposing kernel.
    pub min_transposed_elements: usize,
    /// With a shorter side, its tiles are mostly empty and the strided kernel does better.
    pub min_transposed_side: usize,
    /// A multi-tensor launch gives a thread one element, which for more costs more than a launch.
    pub max_multi_tensor_elements: usize,
}

impl Tuning {
    pub(super) fn new(outruns_qgemm: bool) -> Self {
        Self {
            forced: Forced::default(),
            matmul: MatmulTuning {
                uses_blas: true,
                max_blas_calls: 8,
                min_dequant_gemm_m: outruns_qgemm.then_some(192),
                max_gemv_slots_per_expert: 2,
                gemv_blocks_per_compute_unit: 2,
                min_gemv_busy_threads: 64,
                max_small_depth_bytes: 8 << 10,
                small_tile_overhead_bytes: 1 << 10,
                min_small_m: 2,
                max_small_quantized_m: 64,
                qgemm_blocks_per_compute_unit: [4, 2],
            },
            attention: AttentionTuning {
                min_keys_per_split: 128,
                min_keys_per_row: 16,
                max_decode_bytes_reread: 8 << 20,
                min_decode_keys_to_split: 384,
                min_keys_per_decode_split: 64,
            },
            elementwise: ElementwiseTuning {
                min_transposed_elements: 1 << 16,
                min_transposed_side: 16,
                max_multi_tensor_elements: 1 << 16,
            },
            scratch_bytes: 128 << 20,
            reduce_loads: 4,
            min_peeled_vectors: 16,
            max_fused_norm_row: 1 << 18,
            max_searched_ids: 16,
        }
    }
}
