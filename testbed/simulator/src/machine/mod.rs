//! The state of running kernels.

mod fault;
mod global;
mod lds;
mod wave;

pub use fault::{Access, Fault};
pub use lds::LDS_BYTES;
pub use wave::*;

use crate::stats::Counters;

/// Flat addresses with these upper halves reach LDS and scratch. No host address has them.
pub const LDS_APERTURE: u64 = 1 << 48;
pub const SCRATCH_APERTURE: u64 = 2 << 48;

/// What the waves of one workgroup share.
#[derive(Default)]
pub struct Group {
    pub lds: lds::Lds,
    pub global: global::Global,
    /// Where a vector operation leaves its result before EXEC and modifiers apply.
    pub result: [Row; 2],
    pub counters: Counters,
    /// Only while costs are counted.
    pub recorder: Option<kernel_cost::Recorder>,
}
