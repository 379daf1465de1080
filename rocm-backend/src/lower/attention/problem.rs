//! An attention's sizes, which are all that the choice of its algorithm may rest on.

use crate::ir::{AttentionInputs, DType, Kind, MAX_POSITIONS};
use crate::lower::launcher::Op;
use candle_kernels::hip::args::BASE_HEAD_DIM;

const NARROWEST: usize = BASE_HEAD_DIM as usize;

/// The work comes in `count` pieces, one for each sequence and key head.
#[derive(Clone, Debug)]
pub struct AttentionProblem {
    pub dtype: DType,
    pub count: usize,
    /// The most that a sequence has.
    pub queries: usize,
    /// Query heads for each key head: more than one with GQA.
    pub group: usize,
    /// About the most that the queries of a sequence see.
    pub keys: usize,
    /// Positions in `k`. With pages, the keys that a row of the block table has room for.
    pub key_capacity: usize,
    pub window: [usize; 2],
    /// The larger of the keys' and the values'.
    pub head_size: usize,
    /// Whether it zeroes no weights, and has no ALiBi, no packed sequences and no window that hides a key.
    pub is_plain: bool,
    /// Whether the usual tiled kernels can apply its masks.
    pub has_plain_masks: bool,
    /// If it has one such mask, and no ALiBi or packed sequences: how many rows that mask has of its
    /// own along batch, heads and queries.
    pub mask_rows: Option<[usize; 3]>,
}

impl AttentionProblem {
    pub fn of(op: &Op) -> Option<Self> {
        let Kind::Attention(attention, has) = &op.kind else {
            return None;
        };
        let inputs = AttentionInputs::from_list(&op.inputs, *has)?;
        let (q, k) = (&inputs.q.dims, &inputs.k.dims);
        let pages = inputs.block_table.map_or(1, |table| table.dims[1]);
        let key_capacity = k[2].saturating_mul(pages).min(MAX_POSITIONS);
        let (sequences, [queries, keys]) = match inputs.cu_seqlens {
            Some([starts, _]) => (starts.dims[0] - 1, attention.max_seqlen),
            None => (q[0], [usize::MAX; 2]),
        };
        let queries = queries.min(q[2]);
        let window = (attention.window).map(|reach| reach.unwrap_or(usize::MAX).min(MAX_POSITIONS));
        let has_plain_masks = inputs.has_plain_masks(attention);
        let is_batched = inputs.alibi_slopes.is_none() && inputs.cu_seqlens.is_none();
        let mask = (inputs.masks.iter().flatten().next()).filter(|_| has_plain_masks && is_batched);
        Some(Self {
            dtype: op.output.dtype,
            count: sequences * k[1],
            queries,
            group: q[1] / k[1],
            keys: keys.min(key_capacity).min(window[0] + window[1] + queries),
            key_capacity,
            window,
            head_size: q[3].max(inputs.v.dims[3]),
            has_plain_masks,
            mask_rows: mask.map(|mask| {
                [0, 1, 2].map(|dim| {
                    if mask.values.strides[dim] == 0 {
                        1
                    } else {
                        q[dim]
                    }
                })
            }),
            is_plain: attention.zeroed.is_none() && is_batched && window[0] >= key_capacity,
        })
    }

    /// Of one piece. A row is a query of one head.
    pub fn rows(&self) -> usize {
        self.queries * self.group
    }

    /// The head size of the tiled kernels that take it.
    pub fn padded_head_size(&self) -> usize {
        self.head_size.next_power_of_two().max(NARROWEST)
    }

    /// Which of those kernels that is, from the narrowest.
    pub fn head_bucket(&self) -> usize {
        (self.padded_head_size() / NARROWEST).ilog2() as usize
    }

    /// In f32 the products are most of the time, and padding a small head would double them. So
    /// these have a prefill kernel of their own.
    pub fn has_small_f32_heads(&self) -> bool {
        self.dtype == DType::F32 && self.head_size <= NARROWEST / 2
    }
}
