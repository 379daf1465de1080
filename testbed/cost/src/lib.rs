//! What a kernel asks of an AMD GPU, as counts. See docs/cost.md for the model and its sources.
//!
//! The simulator tells a [`Recorder`] what each wave does. A [`Launch`] hands out the workgroups
//! as the hardware would, and plays their accesses through the caches in a fixed order, so the
//! counts do not depend on the host's threads. A [`Report`] adds up dispatches and prints them.

mod banks;
mod caches;
mod counts;
mod hardware;
mod instruction;
mod launch;
mod recorder;
mod report;
mod table;
#[cfg(test)]
mod tests;

pub use banks::LdsAccess;
pub use counts::{Count, Counts};
pub use hardware::{Chip, Family, Hardware, Resources};
pub use instruction::{Effect, Issue};
pub use launch::Launch;
pub use recorder::Recorder;
pub use report::{Record, Report};
pub use table::{abbreviated, Figure, FIGURES};
