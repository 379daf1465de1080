//! Matmuls of every kind: float and quantized, plain and of experts.

mod batch;
mod blas;
mod dequant_gemm;
mod dispatch;
mod float;
mod gemm;
mod gemm_small;
mod gemv;
mod gemv_linear;
mod group;
mod linear_kernel;
mod linears;
mod problem;
mod qgemm;
mod qgemv;
mod routed;
mod select;
mod tiling;

pub use dispatch::MatmulChoice;
pub use gemm::TRANSPOSED_BYTES;
pub use gemv_linear::{staged_bytes, MAX_STAGED_BYTES};
pub use group::{epilogue_strides, LinearOutput};
pub use linear_kernel::{LinearChoice, LinearKernel};
pub use linears::LinearLaunch;
pub use problem::MatmulProblem;
pub use select::fusable_linear;
#[cfg(test)]
pub use select::{select, supports};
