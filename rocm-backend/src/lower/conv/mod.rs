//! Convolutions, plain and transposed.

mod direct;
mod gemm;
mod geometry;
mod select;

pub use select::select;
