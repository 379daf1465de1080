//! From a thread's ops to plans, with no GPU and no lock. See docs/fusion.md.
//!
//! A [`Tape`] records ops, and cuts them into stretches. [`Plan::compile`] turns a stretch into
//! steps, and the plan then serves every stretch that has the same key and passes its guards.

mod epilogues;
mod graph;
mod horizontal;
mod linears;
mod patterns;
mod plan;
mod pointwise;
mod programs;
mod schedule;
mod shortcuts;
mod signature;
mod stretch;
mod tape;
#[cfg(test)]
pub mod tests;

pub use plan::{BoundPlan, Plan};
pub use shortcuts::Shortcut;
pub use signature::{Call, Signatures};
pub use stretch::{Key, Stretch};
pub use tape::{EntryId, Kept, Tape, Tracked};
