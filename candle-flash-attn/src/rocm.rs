//! What the hooks for ROCm call.

use crate::settings::NAME;
use crate::FlashAttnVarLen;
use candle::{bail, Layout, Result, RocmStorage, Shape, Tensor};

type Operands<'a> = [(&'a RocmStorage, &'a Layout); 3];

pub fn check_devices(q: &Tensor, k: &Tensor, v: &Tensor) -> Result<()> {
    candle::rocm_backend::attention::check_devices(NAME, q, k, v)
}

pub fn packed(op: &FlashAttnVarLen, operands: Operands) -> Result<(RocmStorage, Shape)> {
    if let (Some(size), dims @ [_, stored, _, _]) = (op.page_block_size, operands[1].1.dims()) {
        if size != *stored {
            bail!("{NAME} on ROCm: `page_block_size` is {size}, but `k` has the shape {dims:?}")
        }
    }
    op.settings().apply(operands)
}
