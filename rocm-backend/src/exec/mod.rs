//! Running plans: each thread's recorder, the queue, the plan cache, the executor with its launch
//! thread, and what becomes of failures. All the launches of our kernels are here.
//!
//! Locks are taken in this order: the executor, the list of recorders, one recorder, the queue.
//! The others are leaves.

mod client;
mod compiler;
mod context;
mod executor;
mod fault_cells;
mod faults;
mod generated;
mod gpu;
mod job;
mod missed_updates;
mod modules;
mod on_demand;
mod plan_cache;
mod promise;
mod queue;
mod read_only;
mod recorder;
mod run;
mod slot;
mod stream;
pub mod threads;
mod trace;
mod verdict;

pub use client::{Client, Counters};
pub use faults::{Faults, Inherited};
pub use gpu::Gpu;
pub use job::Reply;
pub use promise::Promise;
pub use recorder::{Access, Destination, Recorder};
pub use slot::{Handle, Slot};
pub use verdict::Verdict;
