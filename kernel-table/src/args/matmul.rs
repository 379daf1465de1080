//! GEMV and GEMM, with float or quantized weights: batched, grouped by expert, or with an epilogue.

use super::{Address, Expr, FastDivmod, FastDivmod64, Ids, Planes, SlicedRows};

shared! {
    /// Output columns that a group of threads takes in `gemv_dot`.
    const GEMV_DOT_COLUMNS = 4;
    /// The most output columns that a thread takes in `gemv_axpy`.
    const GEMV_AXPY_COLUMNS = 4;
    /// The depth that a tiled kernel takes at a time, in vectors.
    const SLICE_VECTORS = 4;
    /// Neighbouring columns of its result, which one thread finishes.
    const QUAD = 4;
    /// Lines of weights that a block of `gemm_small` takes, and the most rows.
    const GEMM_SMALL_TILE = 32;
    /// Output columns that a group of threads takes, in `qgemv` and in the experts' GEMV.
    /// It takes half as many of the formats that have four runs in a unit.
    const QGEMV_COLUMNS = 4;
    /// The most outputs of a launch that multiplies one input by several matrices.
    const MAX_GEMM_GROUPS = 3;
    /// The most pairs of lines of weights that a block of their GEMVs takes. Where a pair makes
    /// one column, `gemv_fused` takes up to one for each thread.
    const MAX_PAIRS_PER_BLOCK = 128;
    /// The pairs that a team of lanes takes at once, in `gemv_rows`.
    const GEMV_ROWS_PAIRS = 2;
    /// The most that a staged row of q8 blocks takes beyond its blocks, to avoid bank conflicts.
    const STAGED_PADDING_BYTES = 1280;
    /// The most slots whose products `gemv_experts` adds up.
    const MAX_SUMMED_SLOTS = 32;
    ---
    struct Matrix { data: Address, batch_strides: [u64; 2], row_stride: u64, column_stride: u64, }

    /// `dst` (m, n) = `lhs` (m, k) × `rhs` (k, n).
    struct MatmulArgs {
        dst: Matrix,
        lhs: Matrix,
        rhs: Matrix,
        m: u64,
        n: u64,
        k: u32,
        /// Non-zero if `dst` has the type that sums are kept in.
        unrounded: u32,
        /// Log2 of the threads along the direction in which `rhs` is contiguous.
        lanes_shift: u32,
        column_tiles: FastDivmod64,
        row_tiles: FastDivmod64,
        inner_batch: FastDivmod64,
        /// In `gemm`, each split of k has a `dst` of its own, this many elements after the last.
        split_stride: u64,
        blocks_per_split: FastDivmod64,
        k_per_split: u32,
    }

    /// Which expert each slot of a mixture uses. Any of the arrays may be null.
    struct Routing {
        experts: Address,
        /// For the tiled kernels: the slots sorted by expert, and where each expert's start.
        order: Address,
        starts: Address,
        /// Each slot's output row.
        tokens: Address,
        /// What to multiply each output row by.
        factors: Address,
        /// This many consecutive output rows have the same input row.
        slots_per_input: FastDivmod,
        expert_check: Ids,
        token_check: Ids,
    }

    /// `dst` (splits, m, n) = rows of `src` × transposed weights (expert, n, k). Each of the m
    /// rows is a slot of `routing`. A plain quantized matmul is the case of one expert.
    struct GroupedMatmulArgs {
        dst: Address,
        src: Address,
        /// What `QuantizeArgs::scales` holds, or null.
        scales: Address,
        /// How `src` lies, for tiles of quantized weights.
        sliced: SlicedRows,
        planes: Planes,
        routing: Routing,
        m: u32,
        n: u32,
        k: u32,
        k_per_split: u32,
        dst_type: u32,
        lanes_shift: u32,
        row_tiles: FastDivmod64,
        column_tiles: FastDivmod64,
    }

    /// An input of an epilogue: a matrix, or if `data` is null one of the products.
    struct EpilogueArg {
        data: Address,
        dtype: u32,
        row_stride: u32,
        column_stride: u32,
        second_product: u32,
    }

    /// One output. If it is `paired` its epilogue takes the products with both matrices, and
    /// otherwise the two are the same. The pitch counts units of 16 bytes.
    struct GemmGroup {
        /// Its number among the outputs of its step.
        output: u32,
        n: u32,
        pitch: u32,
        paired: u32,
        weights: [Planes; 2],
        dst: Address,
        dst_type: u32,
        epilogue_args: [EpilogueArg; 4],
        epilogue: Expr,
    }

    /// Each slot's expert and factor, of which the latter may be null.
    struct Slots {
        experts: Address,
        factors: Address,
        /// This many consecutive slots have the same input row, and this many the same output row.
        per_input: FastDivmod,
        summed: FastDivmod,
        check: Ids,
    }

    /// Linear layers of the contiguous (m, k) `src`. Their products are rounded to `dtype`.
    /// The first 64 bytes, a cache line, hold all that a GEMV needs beside its own group.
    struct LinearArgs {
        src: Address,
        /// What `QuantizeArgs::scales` holds, or null if `src` is of `dtype`.
        scales: Address,
        /// If it is not null, the one row is RMS-normed first.
        gain: Address,
        epsilon: f32,
        dtype: u32,
        m: u32,
        k: u32,
        lanes_shift: u32,
        pairs_per_block: u32,
        /// That the launch has.
        blocks: u32,
        /// Of each group. Those that are not used have the largest number.
        first_blocks: [u32; 3],
        row_tiles: FastDivmod,
        slots: Slots,
        groups: [GemmGroup; 3],
    }
}
