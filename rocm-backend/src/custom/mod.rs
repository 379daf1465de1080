//! Callers' own kernels: their source, and what it compiles to.

mod modules;
mod parameters;
mod source;

pub use modules::{CustomKernel, CustomModules, NAME};
pub use source::KernelSource;
