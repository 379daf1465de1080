//! Tensors on AMD GPUs. This layer turns layouts into buffer views, and builds the op values
//! that `rocm-backend` runs.

#[doc(hidden)]
pub mod attention;
mod backend_device;
mod communicator;
mod conv;
mod custom;
mod custom_op;
mod device;
mod display;
mod dtype;
mod experts;
#[doc(hidden)]
pub mod fused;
mod gguf_index;
#[doc(hidden)]
pub mod gradients;
mod held;
mod ops;
#[doc(hidden)]
pub mod optimizer;
mod quantized;
mod quantized_file;
mod quantized_ops;
mod rccl_reduction;
#[doc(hidden)]
pub mod sample;
mod slice;
mod storage;

pub use communicator::Communicator;
pub(crate) use conv::{grouped_conv1d, grouped_conv2d, grouped_conv_transpose1d, ConvGradients};
pub use custom::{KernelArg, LaunchBuilder, RocmFunc};
pub(crate) use custom_op::{custom_op, inplace_custom_op, mark_updated};
pub use device::{DeviceId, RocmDevice};
pub(crate) use display::{failure_in_debug, failure_of};
pub(crate) use experts::indexed_moe_forward;
pub use quantized::QRocmStorage;
pub(crate) use quantized::{on_host, qtensor_from_bytes};
pub(crate) use quantized_file::{read_ggml_tensor, read_gguf_tensor, read_tensor};
pub use rocm_backend::{
    Compilation, Counters, Error as RocmError, KernelSource, LaunchConfig, MemoryUse, ReduceOp,
    Rendezvous,
};
pub use slice::RocmSlice;
pub use storage::RocmStorage;

/// Whether ROCm is installed and lists a GPU.
pub(crate) fn is_available() -> bool {
    rocm_backend::probe::has_gpu()
}
