//! Device memory: the caching allocator, and copies to and from the host.

mod allocator;
mod driver;
mod free_blocks;
mod packing;
mod staging;

pub use allocator::MemoryUse;
pub use driver::GpuMemory;
pub use free_blocks::Block;
pub use packing::{Packing, WeightSizes};
pub use staging::{Readback, Staging};
