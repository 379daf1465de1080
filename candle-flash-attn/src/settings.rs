//! The two ops, as candle-core describes an attention.

use crate::{FlashAttn, FlashAttnVarLen};
use candle::attention::{Order, Sequences, Settings, LEARNT_SLOPES};
use candle::autograd::without_gradient;
use candle::Tensor;

pub const NAME: &str = "flash-attn";

/// As on CUDA, a cap of zero or less is none.
fn cap(softcap: Option<f32>) -> Option<f32> {
    softcap.filter(|&cap| cap > 0.0 || cap.is_nan())
}

/// A custom op has no node unless `q`, `k` or `v` has a graph, so its `bwd` alone cannot refuse.
pub fn refuse_learnt(slopes: Option<&Tensor>, result: Tensor) -> Tensor {
    match slopes.filter(|slopes| slopes.track_op()) {
        Some(slopes) => without_gradient(LEARNT_SLOPES, result.detach(), &[&result, slopes]),
        None => result,
    }
}

impl FlashAttn {
    pub(crate) fn settings(&self) -> Settings<'_> {
        Settings {
            name: NAME,
            order: Order::PositionsFirst,
            scale: self.softmax_scale,
            softcap: cap(self.softcap),
            window: [self.window_size_left, self.window_size_right],
            alibi_slopes: self.alibi_slopes.as_ref(),
            ..Settings::default()
        }
    }
}

impl FlashAttnVarLen {
    pub(crate) fn settings(&self) -> Settings<'_> {
        Settings {
            name: NAME,
            order: Order::Packed(Sequences {
                cu_seqlens: [&self.seqlens_q, &self.seqlens_k],
                max_seqlen: [self.max_seqlen_q, self.max_seqlen_k],
                block_table: self.block_table.as_ref(),
                ranges: self.mm_prefix_ranges.as_ref(),
            }),
            scale: self.softmax_scale,
            softcap: cap(self.softcap),
            window: [self.window_size_left, self.window_size_right],
            alibi_slopes: self.alibi_slopes.as_ref(),
            ..Settings::default()
        }
    }
}
