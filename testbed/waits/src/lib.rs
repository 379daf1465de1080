//! AMD's wait counters.
//!
//! A load writes its register some time after it is issued, and the hardware does not stall an
//! instruction that comes too early. Code must first wait until few enough accesses are
//! outstanding. This crate knows, from the disassembler's text, what each instruction touches, loads
//! and waits for. The simulator follows running waves with [`Counters`], and `cargo xtask kernels`
//! follows every branch of a listing with [`d16_hazards`].

mod counters;
mod footprint;
mod registers;
mod scan;
#[cfg(test)]
mod tests;

pub use counters::{Block, Counters};
pub use footprint::{Conflict, Counter, Footprint, Generation};
pub use scan::{d16_hazards, successors, Line};
