//! What loading one tensor needs to know of all the others in its file.
//!
//! Candle loads tensors one by one from a `Content`, which has no room for an index. So each
//! thread keeps that of the last file that it loaded from, and a whole file takes linear time.

use super::quantized::{bytes_of, encoding, Encoding};
use crate::quantized::gguf_file::{Content, TensorInfo};
use rocm_backend::WeightSizes;
use std::cell::Cell;
use std::hash::BuildHasher;
use std::rc::Rc;

#[derive(Default)]
pub struct Index {
    /// Each map has a random hasher of its own, which tells files apart.
    fingerprint: (u64, usize, u64),
    /// Each tensor's offset and name, in order.
    starts: Vec<(u64, String)>,
    pub weights: WeightSizes,
}

/// Models dequantize float tensors and drop them, so only blocks last.
pub fn is_lasting(info: &TensorInfo) -> bool {
    matches!(encoding(info.ggml_dtype), Encoding::Blocks(_))
}

impl Index {
    pub fn of(file: &Content, file_bytes: u64) -> Rc<Self> {
        thread_local!(static LAST: Cell<Option<Rc<Index>>> = const { Cell::new(None) });
        let tensors = &file.tensor_infos;
        let fingerprint = (tensors.hasher().hash_one(0u8), tensors.len(), file_bytes);
        let last = LAST.try_with(Cell::take).ok().flatten();
        let index = last
            .filter(|last| last.fingerprint == fingerprint)
            .unwrap_or_else(|| {
                let mut starts = Vec::from_iter(
                    tensors
                        .iter()
                        .map(|(name, info)| (info.offset, name.clone())),
                );
                starts.sort_unstable();
                let lasting = tensors.values().filter(|info| is_lasting(info));
                let sizes = lasting.filter_map(|info| bytes_of(info.shape.dims(), info.ggml_dtype));
                Rc::new(Self {
                    fingerprint,
                    starts,
                    weights: WeightSizes::new(sizes, file_bytes as usize),
                })
            });
        let _ = LAST.try_with(|last| last.set(Some(index.clone())));
        index
    }

    /// How far on from `offset` the next tensor starts. The caller may have edited the `Content`
    /// since the index was made, so the answer is the file's own.
    pub fn room_at(&self, file: &Content, offset: u64) -> Option<u64> {
        let next = self.starts.partition_point(|&(start, _)| start <= offset);
        let next = file.tensor_infos.get(&self.starts.get(next)?.1)?;
        next.offset.checked_sub(offset).filter(|&room| room > 0)
    }
}
