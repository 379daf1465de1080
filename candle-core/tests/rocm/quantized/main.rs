//! Quantized tensors on `Device::Rocm`, against the CPU. See `harness` for the settings.

// The tests of the other ops use the rest of it.
#[allow(dead_code, unused_imports)]
#[path = "../harness/mod.rs"]
mod harness;

mod experts;
mod files;
mod products;
mod storage;
mod weights;
