//! candle-nn's fused ops and optimizers on `Device::Rocm`, against the CPU.

extern crate candle as candle_core;

// candle-core's tests use the rest of it.
#[allow(dead_code, unused_imports)]
#[path = "../../../candle-core/tests/rocm/harness/mod.rs"]
mod harness;
#[allow(dead_code)]
#[path = "../../../candle-core/tests/rocm/quantized/weights.rs"]
mod weights;

mod experts;
mod rope;
mod rows;
mod training;
