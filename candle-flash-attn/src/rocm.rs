//! What the two ops' `rocm_fwd` call.

use crate::{FlashAttn, FlashAttnVarLen};
use candle::rocm_backend::attention::{Order, Sequences, Settings};
use candle::{bail, Layout, Result, RocmStorage, Shape, Tensor};

const NAME: &str = "flash-attn";

type Operands<'a> = [(&'a RocmStorage, &'a Layout); 3];

pub fn check_devices(q: &Tensor, k: &Tensor, v: &Tensor) -> Result<()> {
    candle::rocm_backend::attention::check_devices(NAME, q, k, v)
}

/// As on CUDA, a cap of zero or less is none.
fn cap(softcap: Option<f32>) -> Option<f32> {
    softcap.filter(|&cap| cap > 0.0 || cap.is_nan())
}

pub fn batched(op: &FlashAttn, operands: Operands) -> Result<(RocmStorage, Shape)> {
    let settings = Settings {
        name: NAME,
        order: Order::PositionsFirst,
        scale: op.softmax_scale,
        softcap: cap(op.softcap),
        window: [op.window_size_left, op.window_size_right],
        alibi_slopes: op.alibi_slopes.as_ref(),
        ..Settings::default()
    };
    settings.apply(operands)
}

pub fn packed(op: &FlashAttnVarLen, operands: Operands) -> Result<(RocmStorage, Shape)> {
    if let (Some(size), dims @ [_, stored, _, _]) = (op.page_block_size, operands[1].1.dims()) {
        if size != *stored {
            bail!("{NAME} on ROCm: `page_block_size` is {size}, but `k` has the shape {dims:?}")
        }
    }
    let settings = Settings {
        name: NAME,
        order: Order::Packed(Sequences {
            cu_seqlens: [&op.seqlens_q, &op.seqlens_k],
            max_seqlen: [op.max_seqlen_q, op.max_seqlen_k],
            block_table: op.block_table.as_ref(),
            ranges: op.mm_prefix_ranges.as_ref(),
        }),
        scale: op.softmax_scale,
        softcap: cap(op.softcap),
        window: [op.window_size_left, op.window_size_right],
        alibi_slopes: op.alibi_slopes.as_ref(),
        ..Settings::default()
    };
    settings.apply(operands)
}
