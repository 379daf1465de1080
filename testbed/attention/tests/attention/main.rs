//! `sdpa` and candle-flash-attn on `Device::Rocm`, against attention in f64.

mod bad_input;
mod batched;
mod options;
mod packed;
mod pitfalls;
