//! Runs the model on the device that it gets, and prints which that was, or why it was no GPU.

use crate::llama::logits;
use candle_core::utils::rocm_is_available;
use candle_core::{Device, Result};

pub fn main() -> Result<()> {
    let device = Device::cuda_if_available(0)?;
    assert_eq!(device.is_rocm(), rocm_is_available());
    assert_eq!(device.location(), Device::rocm_if_available(0)?.location());
    let (found, expected) = (logits(&device)?, logits(&Device::Cpu)?);
    assert!(expected.iter().any(|logit| logit.abs() > 0.1));
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert!((found - expected).abs() < 1e-4, "{found} for {expected}");
    }
    println!("ran on {:?}", device.location());
    if let Err(error) = Device::new_rocm(0) {
        println!("{error}");
    }
    Ok(())
}
