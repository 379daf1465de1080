#![doc = include_str!(concat!(env!("OUT_DIR"), "/upstream/docs.md"))]

include!(concat!(env!("OUT_DIR"), "/upstream/src/lib.rs"));

#[cfg(feature = "rocm")]
mod rocm;
#[cfg(feature = "rocm")]
mod rocm_sdpa;
