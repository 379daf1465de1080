//! Gets a published Candle crate and applies our patches to it. See `docs/overlay.md`.

pub mod build;
pub mod edit;
mod outline;
pub mod patch;
mod tree;
mod upstream;

pub use tree::Tree;
pub use upstream::{Release, Upstream, CRATES, VERSION};

#[cfg(test)]
mod tests;
