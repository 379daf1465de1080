//! Convolutions, plain and transposed.

mod depthwise;
mod direct;
mod epilogue;
mod gemm;
mod geometry;
mod implicit;
mod miopen;
mod select;

pub use geometry::Convolution;
pub use select::ConvChoice;
