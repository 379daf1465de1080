//! The gradients of Candle's ops that `backprop.rs` does not work out itself.

mod attention;
mod conv;
mod elementwise;
mod operands;
mod pool;
mod qmatmul;

pub(crate) use elementwise::*;
pub(crate) use operands::to_operands;
pub(crate) use pool::{avg_pool2d, max_pool2d};
pub(crate) use qmatmul::qmatmul;
