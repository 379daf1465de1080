//! The state of running kernels, and the order in which their waves run.

mod descriptor;
mod dispatch;
mod global;
mod lds;
mod wave;

pub use descriptor::KernelDescriptor;
pub use dispatch::{Dispatch, DispatchPacket};
pub use wave::*;

use crate::stats::Counters;

pub const LDS_BYTES: usize = 64 << 10;
/// Flat addresses with these upper halves reach LDS and scratch. No host address has them.
pub const LDS_APERTURE: u64 = 1 << 48;
pub const SCRATCH_APERTURE: u64 = 2 << 48;

/// Why a kernel cannot go on. One pointer wide, so that a step returns in a register.
pub struct Fault(Box<Reason>);
struct Reason(String);

impl From<String> for Fault {
    #[cold]
    fn from(reason: String) -> Self {
        Fault(Box::new(Reason(reason)))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
    Atomic,
}

impl std::fmt::Display for Access {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(match self {
            Access::Read => "read",
            Access::Write => "write",
            Access::Atomic => "atomic",
        })
    }
}

/// What the waves of one workgroup share.
#[derive(Default)]
pub struct Group {
    pub lds: lds::Lds,
    pub global: global::Global,
    /// Where a vector operation leaves its result before EXEC and modifiers apply.
    pub result: [Row; 2],
    pub counters: Counters,
}

/// Whether a kernel is one of rocBLAS's or HIP's own. These rely on what the hardware does with
/// stray LDS accesses, so the LDS and barrier checks leave them alone.
pub fn is_amds(kernel: &str) -> bool {
    kernel.starts_with("Cijk_")
        || kernel.starts_with("__amd_rocclr_")
        || kernel.contains("rocblas_")
}
