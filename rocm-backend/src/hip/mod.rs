//! ROCm's libraries: finding them, the raw bindings in `sys`, and safe layers over those.

pub mod diagnose;
mod discover;
pub mod exit;
mod fat_binary;
pub mod fork;
mod handles;
mod hipblaslt;
pub mod hiprtc;
mod imports;
mod miopen;
mod rccl;
mod rocblas;
mod runtime;
mod sys;
mod tensile;

pub use handles::{Event, Function, LaunchConfig, Module, PinnedMemory, Stream};
pub use miopen::{ConvProblem, Miopen};
pub use rccl::{reduced_type, Collective, Comm, Rccl, ReduceOp};
pub use rocblas::{Blas, Gemm, GemmOperand};
pub use runtime::{GpuInfo, Hip, Refusal};
