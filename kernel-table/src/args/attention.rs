//! Attention and rotary embeddings.

use super::{Address, FastDivmod, FastDivmod64};

shared! {
    /// The least head size that every attention kernel has.
    const BASE_HEAD_DIM = 64;
    /// How much of a head fits a wave's registers, for 16 rows.
    const MAX_HEAD_DIM_PER_WAVE = 128;
    /// The same in the backward pass, for each lane of a wave.
    const BACKWARD_HEAD_DIM_PER_LANE = 2;
    /// Waves that share 16 rows in `attn_split_kv`.
    const SPLIT_KV_WAVES = 4;
    /// What the keys in a page are a multiple of.
    const PAGE_SIZE_MULTIPLE = 4;
    /// Threads in a block of `attn_decode`.
    const ATTN_DECODE_BLOCK = 512;
    /// Elements of a key that a thread takes, in `attn_decode`.
    const ATTN_DECODE_ELEMENTS = 8;
    /// The most masks and biases that the scores can have.
    const MAX_SCORE_MASKS = 3;
    /// Blocks of `attn_scan_mask` that share a key head's operands. Each leaves a flag.
    const EXTREME_FLAGS = 16;
    /// What attention puts in `Fault::op`.
    const FAULT_CU_SEQLENS_Q = 16;
    const FAULT_CU_SEQLENS_K = 17;
    const FAULT_MAX_SEQLEN_Q = 18;
    const FAULT_PAGED_LENGTH = 19;
    const FAULT_BLOCK_TABLE = 20;
    /// The most ropes and copies that share a launch.
    const MAX_MULTI_ROPES = 2;
    const MAX_MULTI_COPIES = 4;
    ---
    /// The strides are of batch or page, head, and position.
    struct Heads { data: Address, strides: [u64; 3], }

    /// Of one part of a row's keys: the highest score, and the sum of the weights relative to it.
    struct PartialSoftmax { peak: f32, total: f32, }

    /// Floats are added to the scores. Integers replace some by the fill, or with none by -∞.
    struct ScoreMask {
        rows: Heads,
        /// One element.
        fill: Address,
        /// Of a key's quotient and remainder by `key_columns`.
        key_strides: [u32; 2],
        key_columns: FastDivmod,
        /// Each a `DType`.
        dtype: u32,
        fill_type: u32,
        /// Non-zero if the scores that are replaced are those where it is zero.
        hides_zeros: u32,
    }

    /// A row of a mask hides the keys outside this span.
    struct MaskSpan {
        begin: u32,
        end: u32,
        /// Non-zero if it does anything else.
        others: u32,
    }

    /// Addresses of what the op does not have are null. The tables are contiguous.
    struct AttentionArgs {
        /// Its strides count rows.
        dst: Heads,
        queries: Heads,
        keys: Heads,
        values: Heads,
        masks: [ScoreMask; 3],
        /// What `attn_scan_mask` found: a `MaskSpan` for each row of the mask, and for each sequence
        /// and key head, flags that are non-zero if an operand is NaN, infinite or huge.
        mask_spans: Heads,
        extremes: Address,
        alibi_slopes: Address,
        cu_seqlens_q: Address,
        cu_seqlens_k: Address,
        block_table: Address,
        ranges: Address,
        fault: Address,
        /// For each row and part, if `parts` is above one: f32 sums, and a `PartialSoftmax`.
        partials: Address,
        softmaxes: Address,
        row_tiles: FastDivmod64,
        key_heads: FastDivmod64,
        /// How many key heads' blocks take turns in the grid.
        interleaved: FastDivmod64,
        splits: FastDivmod64,
        /// Query heads per key head.
        gqa_ratio: FastDivmod,
        page_size: FastDivmod,
        page_count: u32,
        block_table_stride: u32,
        range_count: u32,
        /// Positions in the tensors. With a block table, `seqlen_k` is the keys that a row of it has
        /// room for.
        seqlen_q: u32,
        seqlen_k: u32,
        max_seqlen_q: u32,
        head_dim: u32,
        head_dim_v: u32,
        parts: u32,
        /// Log2 of the threads along a key, in `attn_decode`.
        key_lanes_shift: u32,
        /// Keys seen to the left and to the right of a query's own.
        window: [u32; 2],
        mask_count: u32,
        /// The mask, counted from 1, whose replaced scores weigh no value. Zero for none.
        zeroed: u32,
        /// Non-zero if scores are multiplied by `score_scale`, and then capped, biased and masked.
        adjusts: u32,
        score_scale: f32,
        softcap: f32,
        /// From a difference of scores to a power of two.
        exponent_scale: f32,
        /// The output of a row with no weight.
        unweighted: f32,
        /// Non-zero to multiply the values by the weights' rounding errors too.
        precise: u32,
    }

    struct MaskScanArgs {
        attention: AttentionArgs,
        /// Of the mask. One if it is the same for all.
        heads: FastDivmod64,
        queries: FastDivmod64,
        /// In `extremes`.
        flags: u64,
    }

    /// A weight is two to the power of `shift` plus its score's scaled distance from `peak`.
    /// `delta` is the row's result times the gradient of that.
    struct RowSoftmax { peak: f32, shift: f32, delta: f32, }

    struct AttentionBackwardArgs {
        /// Its `dst` is the forward pass's result, with strides in elements. Its `row_tiles` and
        /// `key_heads` are those of the side that the blocks hold.
        attention: AttentionArgs,
        gradient: Heads,
        /// The gradients of the queries, the keys and the values.
        results: [Heads; 3],
        /// A `RowSoftmax` for each (batch, head, query).
        softmaxes: Address,
        heads: u32,
        scale: f32,
    }

    struct CombineArgs {
        dst: Address,
        partials: Address,
        softmaxes: Address,
        rows: u64,
        parts: u32,
        head_dim_v: u32,
        /// Log2 of the threads along a row.
        lanes_shift: u32,
        exponent_scale: f32,
        unweighted: f32,
    }

    /// The input is (batch, middle, inner, head size); the strides are of the first three.
    struct RopeArgs {
        dst: Address,
        src: Address,
        cos: Address,
        sin: Address,
        /// If not null, each head is RMS-normed first, by a power of two of lanes.
        gain: Address,
        epsilon: f32,
        /// Each a `DType`. Heads of f32 may have tables of halves.
        cos_type: u32,
        sin_type: u32,
        count: u64,
        /// Threads per head.
        parts: FastDivmod64,
        inner: FastDivmod64,
        middle: FastDivmod64,
        dst_strides: [u64; 3],
        src_strides: [u64; 3],
        cos_strides: [u64; 3],
        sin_strides: [u64; 3],
    }

    /// Counts vectors of 16 bytes.
    struct RowCopy {
        dst: Address,
        src: Address,
        count: u32,
        columns: FastDivmod,
        dst_pitch: u32,
        src_pitch: u32,
    }

    /// The ropes' blocks come first.
    struct MultiRopeCopyArgs { first_blocks: [u32; 6], ropes: [RopeArgs; 2], copies: [RowCopy; 4], }
}
