//! The weights that `simple_eval` keeps on a GPU from one call to the next.
//!
//! It only borrows the model, which its owner may edit or drop unseen. So weights are known by their
//! contents, and those of the last few models are kept.

use crate::onnx::GraphProto;
use crate::run::{stored_tensors, Weights};
use candle::{Device, Result};
use std::sync::{Arc, Mutex, PoisonError};
use twox_hash::XxHash3_128;
use zerocopy::IntoBytes;

/// Enough for a pipeline of an encoder, two forms of a decoder, and a vocoder.
const MAX_MODELS: usize = 4;

/// The least recently used is first.
static RECENT: Mutex<Vec<(u128, Device, Arc<Weights>)>> = Mutex::new(Vec::new());

/// Frees the weights that [`simple_eval`](crate::simple_eval) keeps on GPUs.
pub fn release_weights() {
    RECENT
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .clear();
}

pub(crate) fn weights(
    graph: &GraphProto,
    device: &Device,
    upload: impl Fn() -> Result<Weights>,
) -> Result<Arc<Weights>> {
    if device.is_cpu() {
        return upload().map(Arc::new);
    }
    let hash = fingerprint(graph);
    // Held during the upload, so that threads which start together share one.
    let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
    let found = (recent.iter()).position(|(key, on, _)| *key == hash && on.same_device(device));
    let weights = match found {
        Some(at) => recent.remove(at).2,
        None => {
            let excess = (recent.len() + 1).saturating_sub(MAX_MODELS);
            recent.drain(..excess);
            // The other models' weights may be what fills the GPU.
            Arc::new(upload().or_else(|_| {
                recent.clear();
                upload()
            })?)
        }
    };
    recent.push((hash, device.clone(), weights.clone()));
    Ok(weights)
}

fn fingerprint(graph: &GraphProto) -> u128 {
    let hashes = stored_tensors(graph).into_iter().flat_map(|tensor| {
        let fields = [
            tensor.data_type.as_bytes(),
            tensor.dims.as_bytes(),
            &tensor.raw_data,
            tensor.float_data.as_bytes(),
            tensor.double_data.as_bytes(),
            tensor.int32_data.as_bytes(),
            tensor.int64_data.as_bytes(),
        ];
        fields.map(XxHash3_128::oneshot)
    });
    XxHash3_128::oneshot(Vec::from_iter(hashes).as_bytes())
}
