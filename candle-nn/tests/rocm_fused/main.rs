//! candle-nn's fused ops and optimizers on `Device::Rocm`, against the CPU.

mod experts;
mod rope;
mod rows;
mod training;
