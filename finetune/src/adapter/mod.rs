//! An adapter's matrices, and PEFT's files of them.

mod config;
mod files;
mod matrices;

pub use files::{CONFIG, WEIGHTS};
pub use matrices::{Adapter, Pair};
