//! Candle's GPU kernels: upstream's under the `cuda` feature, ours under `rocm`.

#[cfg(feature = "rocm")]
#[doc(hidden)]
pub mod hip;

#[cfg(feature = "cuda")]
include!(concat!(env!("OUT_DIR"), "/upstream/src/lib.rs"));
