//! All that talks to an AMD GPU for Candle. It knows nothing of tensors: callers describe an
//! [`Op`] on [`View`]s of [`Buffer`]s, and [`Device::submit`] it.
//!
//! This is the interface to `candle-core`, which is released with it. It is not a stable API.

#![warn(clippy::undocumented_unsafe_blocks)]

mod arch;
mod custom;
mod device;
mod error;
mod fault;
mod format;
mod fusion;
mod gpu;
mod kernels;
mod launch;
mod memory;
mod op;
mod runtime;
mod settings;
mod submitter;
pub mod survey;
mod sys;
mod trace;
mod view;

pub use candle_kernels::hip::table::{Binary, Compare, Normalize, Random, Rope, Unary};
pub use candle_kernels::hip::{DType, Operation};
pub use custom::{Argument, CustomKernel, KernelSource};
pub use device::Device;
pub use error::{Error, Result};
pub use format::Format;
pub use gpu::Counters;
pub use memory::{Buffer, MemoryUse};
pub use op::{Attention, AttentionInputs, OptionalInputs};
pub use op::{Convolution, Indexing, Kind, Op, Reduction, Resampling};
pub use runtime::{GpuInfo, LaunchConfig};
pub use view::{Dims, View};

/// Whether ROCm is installed and lists a GPU.
pub fn has_gpu() -> bool {
    runtime::Hip::get().is_ok()
}
