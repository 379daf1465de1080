//! The environment variables that choose among a few ways of running.

use crate::error::{Error, Result};
use std::path::PathBuf;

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

const SWITCH: &[(&str, Option<bool>)] = &[("auto", None), ("on", Some(true)), ("off", Some(false))];

/// Whether rocBLAS gets every type or none. `None` leaves that to the tuning.
pub fn blas() -> Result<Option<bool>> {
    choice("CANDLE_ROCM_BLAS", SWITCH)
}

/// The same for MIOpen and convolutions.
pub fn miopen() -> Result<Option<bool>> {
    choice("CANDLE_ROCM_MIOPEN", SWITCH)
}

pub enum TuningPlace {
    Nowhere,
    File(PathBuf),
    /// With a file for each kind of GPU that has been tuned.
    Folder(PathBuf),
}

pub fn tuning_place() -> TuningPlace {
    let named = std::env::var_os("CANDLE_ROCM_TUNING").unwrap_or_default();
    match &*named.to_string_lossy().trim().to_lowercase() {
        "" => {}
        "off" => return TuningPlace::Nowhere,
        _ => return TuningPlace::File(named.into()),
    }
    // XDG's specification has a relative path ignored.
    let chosen = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    let usual = std::env::home_dir().map(|home| home.join(".config"));
    match chosen.into_iter().chain(usual).find(|it| it.is_absolute()) {
        Some(config) => TuningPlace::Folder(config.join("candle-rocm/tuning")),
        None => TuningPlace::Nowhere,
    }
}
