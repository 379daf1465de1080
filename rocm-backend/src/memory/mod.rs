//! Device memory: the caching allocator, handles to it, and uploads.

mod allocator;
mod buffer;
mod packing;
mod staging;

pub use allocator::{Allocator, DeviceMemory, MemoryUse};
pub use buffer::{Buffer, Handle};
pub use packing::Packing;
pub use staging::{Readback, Staging};
