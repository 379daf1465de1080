//! `with_fastembed MODEL TEXT...` gives fastembed a `Device`, as a program for CUDA does.

use candle_core::{DType, Device};
use fastembed::BertTextEmbedding;

fn main() -> anyhow::Result<()> {
    let (arguments, device) = (clients::arguments(), Device::cuda_if_available(0)?);
    let model = BertTextEmbedding::from_hf(&arguments[0], &device, DType::F32, 128)?;
    clients::report(&device, model.embed(&arguments[1..])?)
}
