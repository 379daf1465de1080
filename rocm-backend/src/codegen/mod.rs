//! Generated kernels: from a graph of elementwise ops and reductions along rows to HIP text. It
//! needs no GPU.
//!
//! The text holds what a plan has decided, and none of its numbers, so one kernel serves every
//! layer and every length. What it calls is in `candle-kernels/hip/generated`.

mod arguments;
mod emit;
mod kernel;
mod launch;
mod node;
mod program;
mod route;

pub use kernel::{Kernel, Source};
pub use launch::{BoundKernels, Kernels};
pub use node::can_generate;
pub use program::Program;
