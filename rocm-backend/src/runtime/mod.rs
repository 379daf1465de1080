//! Safe layers over the raw bindings: calls that return `Result`, and owned resources.

mod discover;
mod exit;
mod hip;
mod hipblaslt;
pub mod hiprtc;
pub mod machine;
mod owned;
mod rocblas;
mod tensile;

pub use hip::{GpuInfo, Hip};
pub use owned::{Event, Function, LaunchConfig, Module, PinnedMemory, Stream};
pub use rocblas::{Blas, Gemm, GemmOperand, Refusal};

use std::ffi::{c_char, CStr};

/// # Safety
/// `text` is null or a C string.
unsafe fn string_at(text: *const c_char) -> String {
    if text.is_null() {
        return "no description".into();
    }
    CStr::from_ptr(text).to_string_lossy().into_owned()
}
