//! Candle's models. With the `rocm` feature they run on `Device::Rocm`.

include!(concat!(env!("OUT_DIR"), "/upstream/src/lib.rs"));

mod attention;
mod bicubic;
mod config;
mod gemma4_small;
// This and `rope` serve our trainable Llama too, and are not a stable API.
#[doc(hidden)]
pub mod gguf;
mod mrope;
mod recurrent;
mod relative_position;
#[cfg(feature = "rocm")]
mod rocm_sampling;
#[doc(hidden)]
pub mod rope;

// A crate may not name by path a macro that it exports from included code. So our patch exports
// this one under another name, and it gets its own back here.
#[doc(hidden)]
pub use models::deepseek2::serde_default_fn;
