//! Flash attention.

mod launch;
mod problem;
mod select;

pub use launch::AttentionChoice;
#[cfg(test)]
pub use {problem::AttentionProblem, select::select, select::supports};
