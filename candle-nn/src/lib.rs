#![doc = include_str!(concat!(env!("OUT_DIR"), "/upstream/docs.md"))]

include!(concat!(env!("OUT_DIR"), "/upstream/src/lib.rs"));

mod adamw_state;
mod cpu_experts;
mod gradients;
mod precision;
#[cfg(feature = "rocm")]
mod rocm;
#[cfg(feature = "rocm")]
mod rocm_gradients;
mod sdpa;
mod updates;
