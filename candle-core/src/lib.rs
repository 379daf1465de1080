#![doc = include_str!(concat!(env!("OUT_DIR"), "/upstream/docs.md"))]

include!(concat!(env!("OUT_DIR"), "/upstream/src/lib.rs"));

#[doc(hidden)]
pub mod attention;
#[doc(hidden)]
pub mod autograd;
#[cfg(feature = "rocm")]
mod codebook_quants;
mod composite;
mod cpu_experts;
mod cpu_precision;
mod ggml_types;
#[cfg(not(target_arch = "wasm32"))]
mod gguf_pretokenizer;
#[cfg(not(target_arch = "wasm32"))]
mod gguf_sentencepiece;
mod gguf_split;
mod gradients;
mod lfs;
mod operands;
#[cfg(feature = "rocm")]
pub mod rocm_backend;
mod rocm_device;
mod rocm_test_case;
mod scalar_operand;

#[cfg(feature = "rocm")]
pub use crate::rocm_backend::{RocmDevice, RocmError, RocmStorage};

// A crate may not name by path a macro that it exports from included code. So our patches export
// these two under hidden names, and they get their own names back here.
#[cfg(feature = "cuda")]
#[doc(inline)]
pub use cuda_backend::builder_arg;
#[doc(inline)]
pub use error::bail;
