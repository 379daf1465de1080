//! `sdpa` and candle-flash-attn on `Device::Rocm`, against attention in f64.

extern crate candle as candle_core;

// candle-core's tests use the rest of it.
#[allow(dead_code, unused_imports)]
#[path = "../../../../candle-core/tests/rocm/harness/mod.rs"]
mod harness;

mod bad_input;
mod batched;
mod draw;
mod options;
mod packed;
mod pitfalls;
mod reference;
