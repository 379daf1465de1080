//! Every op of candle-core on `Device::Rocm`, against the CPU. See `test_support` for the settings.

mod bad_ids;
mod conv;
mod copies;
mod elementwise;
mod gradients;
mod indexing;
mod matmul;
mod pitfalls;
mod random;
mod reduce;
mod resample;
mod sort;
mod unary;
