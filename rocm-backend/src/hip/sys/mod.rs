//! Raw bindings, loaded at run time. `cargo xtask bindings` writes the files.

#![allow(
    dead_code,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals
)]
#![allow(
    clippy::too_many_arguments,
    clippy::type_complexity,
    clippy::undocumented_unsafe_blocks,
    clippy::useless_transmute
)]

pub mod hip;
pub mod hiprtc;
pub mod miopen;
pub mod rccl;
pub mod rocblas;
#[cfg(test)]
#[cfg(feature = "rocm")]
mod tests;
