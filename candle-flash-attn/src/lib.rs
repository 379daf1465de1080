//! Flash attention, for CUDA tensors under the `cuda` feature and ROCm tensors under `rocm`.

#![allow(clippy::too_many_arguments, reason = "upstream's signatures")]

#[cfg(any(feature = "cuda", feature = "rocm"))]
include!(concat!(env!("OUT_DIR"), "/upstream/src/lib.rs"));

#[cfg(feature = "rocm")]
mod rocm;
#[cfg(any(feature = "cuda", feature = "rocm"))]
mod settings;
