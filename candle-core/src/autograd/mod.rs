//! The graph that `backward` walks, and gradients for ops that Candle's `Op` does not list.
//! For candle-nn and candle-flash-attn. Not a stable API.

mod graph;
mod rule;
mod saved;
mod sums;
mod writes;

pub(crate) use graph::{dismantle, sorted_nodes, untracked, untracked_op};
pub use rule::{by_recomputing, keeps_graph, with_gradient, without_gradient, Rule};
pub(crate) use saved::slimmed;
pub(crate) use sums::Sums;
pub(crate) use writes::Watched;
