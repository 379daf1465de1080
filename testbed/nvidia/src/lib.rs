//! A stand-in for a ROCm install, for timing and testing on an NVIDIA GPU.
//!
//! This one library is installed under the names of HIP, hiprtc and rocBLAS.
//!
//! # Safety
//!
//! Every exported function has the contract of its namesake in AMD's headers, and passes its
//! pointers on to a CUDA function that asks the same of them.

#![allow(non_snake_case, clippy::missing_safety_doc)]

mod context;
mod cuda;
pub mod hip;
pub mod hiprtc;
pub mod properties;
pub mod rocblas;
