//! All that talks to an AMD GPU for Candle. It knows nothing of tensors: callers describe an op
//! on [`View`]s of [`Buffer`]s, and [`Device::submit`] it. docs/architecture.md follows it from there.
//!
//! This is the interface to `candle-core`, which is released with it. It is not a stable API.

#![warn(clippy::undocumented_unsafe_blocks)]

mod arch;
mod codegen;
mod custom;
mod device;
mod error;
mod exec;
mod fusion;
mod hip;
mod ir;
mod lower;
mod membership;
mod memory;
pub mod probe;
mod ranks;
mod settings;
mod setup;

pub use arch::{Arch, AttentionAlgo, ConvAlgo, Forced, Limits, MatmulAlgo, Target, Tuning};
pub use arch::{BlasTuning, Tunable, Unfit, Value as TunedValue};
pub use custom::{CustomKernel, KernelSource};
pub use device::{
    Argument, Buffer, Communicator, CustomOpScope, Device, Operand, Output, Part, View,
};
pub use error::{Error, Result};
pub use exec::Counters;
pub use hip::{Collective, GpuInfo, LaunchConfig, ReduceOp};
pub use ir::{has_attention_backward, Dims, HeadOrder, QuantType, Scalar, Training};
pub use ir::{
    Attention, AttentionInputs, Conv, Indexing, Kind, Mask, Reduction, Resampling, Sampling,
};
pub use ir::{Binary, Compare, DType, Normalize, Operation, Random, Rope, Unary};
pub use lower::{OptimizerStep, Update};
pub use memory::{MemoryUse, WeightSizes};
pub use ranks::Rendezvous;
pub use settings::Compilation;
pub use setup::{Setup, TuningFile};
