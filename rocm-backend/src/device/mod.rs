//! What callers hold: a device, and buffers on it.

mod buffer;
mod communicator;
mod custom_kernel;
mod custom_op;
mod growing;
mod ops;
mod optimizer;
mod raw;
mod statistics;
mod transfer;

pub use buffer::{Buffer, Operand, View};
pub use communicator::{Communicator, Part};
pub use custom_kernel::Argument;
pub use custom_op::CustomOpScope;
pub use ops::{Device, Output};
