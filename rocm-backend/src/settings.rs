//! The environment variables that choose among a few ways of running.

use crate::error::{Error, Result};

/// When kernels are generated for the graphs of ops that no ordinary kernel does at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compilation {
    /// By a thread of its own, while the ordinary kernels serve.
    Background,
    /// Before its first launch, which holds up all work on the GPU.
    AtOnce,
    /// Never.
    Off,
}

/// Unset or empty, `variable` means the first of `choices`.
fn choice<T: Copy>(variable: &'static str, choices: &[(&str, T)]) -> Result<T> {
    let value = std::env::var_os(variable).unwrap_or_default();
    let word = value.to_string_lossy().trim().to_lowercase();
    let found = choices
        .iter()
        .find(|(name, _)| word.is_empty() || *name == word);
    found
        .map(|&(_, chosen)| chosen)
        .ok_or_else(|| Error::Setting {
            variable,
            value: value.to_string_lossy().into(),
            expected: Vec::from_iter(choices.iter().map(|(name, _)| format!("`{name}`")))
                .join(" or "),
        })
}

pub fn exact_allocation() -> Result<bool> {
    choice(
        "CANDLE_ROCM_ALLOCATOR",
        &[("caching", false), ("exact", true)],
    )
}

pub fn fusion() -> Result<bool> {
    choice("CANDLE_ROCM_FUSION", &[("on", true), ("off", false)])
}

pub fn compilation() -> Result<Compilation> {
    use Compilation::*;
    choice(
        "CANDLE_ROCM_JIT",
        &[("background", Background), ("wait", AtOnce), ("off", Off)],
    )
}
