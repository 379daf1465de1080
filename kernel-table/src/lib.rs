//! The list of our HIP kernels, their arguments, and how they are compiled and cached.
//!
//! `candle-kernels` needs all this twice: its build script compiles the kernels from it, and its
//! library hands it on to `rocm-backend`. It is not a stable API.

#[macro_use]
mod family;
pub mod args;
pub mod build;
pub mod cache;
pub mod flags;
pub mod table;

pub use family::{DType, DTypes, Family, FamilyInfo, Instance, Operation, OperationSet};
