//! Lowering: from a step of a plan to the launches that do it. It needs no GPU, since launches go
//! to a [`Stream`] that the caller gives.
//!
//! Matmul, attention and convolution have several algorithms. Each of those has a `supports`
//! beside its kernel, which is about correctness, and each family has one `select`, about speed.

mod attention;
mod conv;
mod copy;
mod costs;
mod dequantize;
mod elementwise;
mod indexing;
mod launcher;
mod matmul;
mod moments;
mod multi_tensor;
mod normalize;
mod pointwise;
mod random;
mod reduce;
mod resample;
mod rope;
mod rope_copy;
mod row_order;
mod sample;
mod sort;
mod step;
mod strided;
#[cfg(test)]
mod tests;
mod training;
mod vectorize;

pub use dequantize::weight_gain;
pub use launcher::{Grid, Launcher, Memory, Stream};
pub use matmul::{epilogue_strides, fusable_linear, staged_bytes, MatmulProblem, MAX_STAGED_BYTES};
pub use matmul::{LinearChoice, LinearKernel, LinearLaunch, LinearOutput};
pub use multi_tensor::joins_multi_tensor;
pub use pointwise::suits_pointwise;
pub use rope_copy::joins_ropes_and_copies;
pub use row_order::RowOrder;
pub use step::{BoundStep, Group, Step};
pub use training::{OptimizerStep, Update};
pub use vectorize::{vectors_of, Vectors};
