//! Flash attention.

mod backward;
mod launch;
mod problem;
mod select;
mod tiling;

pub use launch::AttentionChoice;
#[cfg(test)]
pub use {problem::AttentionProblem, select::select, select::supports};
