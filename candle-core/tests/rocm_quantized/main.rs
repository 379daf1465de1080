//! Quantized tensors on `Device::Rocm`, against the CPU. See `test_support` for the settings.

mod experts;
mod files;
mod on_the_cpu;
mod products;
mod storage;
