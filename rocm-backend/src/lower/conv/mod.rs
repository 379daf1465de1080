//! Convolutions, plain and transposed.

mod depthwise;
mod direct;
mod epilogue;
mod gemm;
mod geometry;
mod implicit;
mod select;

pub use geometry::Convolution;
pub use select::ConvChoice;
