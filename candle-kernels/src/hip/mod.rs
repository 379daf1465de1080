//! Our HIP kernels: their table, their arguments, their sources and the embedded code objects.
//!
//! This is the interface to `rocm-backend`, which is released with it. It is not a stable API.

#[macro_use]
mod family;
pub mod args;
pub mod cache;
pub mod table;

pub use family::{DType, DTypes, Family, FamilyInfo, Instance, Operation, OperationSet};

/// One `.hip` file.
pub struct Module {
    pub name: &'static str,
    /// Self-contained: the headers and kernel instances are in it.
    pub source: &'static str,
    /// A code object for each target that the build compiled for.
    pub code: &'static [(&'static str, &'static [u8])],
}

/// In the order of [`table::MODULES`].
pub static MODULES: &[Module] = include!(concat!(env!("OUT_DIR"), "/hip_modules.rs"));
