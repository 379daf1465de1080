//! The environment variables that choose among a few ways of running.

use crate::error::{Error, Result};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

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

const RCCL_TIMEOUT: &str = "CANDLE_ROCM_RCCL_TIMEOUT";
/// Longer ones count as this, so that a deadline cannot overflow.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(u32::MAX as u64);

pub fn rccl_timeout() -> Result<Duration> {
    let value = std::env::var_os(RCCL_TIMEOUT).unwrap_or_default();
    let seconds = match value.to_string_lossy().trim() {
        "" => Some(600.),
        text => text.parse().ok().filter(|&seconds: &f64| seconds > 0.),
    };
    let bounded = |seconds: f64| Duration::from_secs_f64(seconds.min(MAX_TIMEOUT.as_secs_f64()));
    seconds.map(bounded).ok_or_else(|| Error::Setting {
        variable: RCCL_TIMEOUT,
        value: value.to_string_lossy().into(),
        expected: "a number of seconds above zero".into(),
    })
}

/// How the message of a timeout ends.
pub fn past_timeout(timeout: Duration) -> String {
    let seconds = timeout.as_secs_f64();
    format!("within the timeout of {seconds} s ({RCCL_TIMEOUT})")
}

/// One of those that `torchrun` sets.
pub fn launcher_variable<T: FromStr>(variable: &'static str, expected: &str) -> Result<T> {
    let value = std::env::var_os(variable).unwrap_or_default();
    let value = value.to_string_lossy();
    match value.trim() {
        "" => Err(Error::rendezvous(format!(
            "{variable} is not set. Start each process with torchrun, or set RANK, WORLD_SIZE, \
             LOCAL_RANK, MASTER_ADDR and MASTER_PORT for it"
        ))),
        text => text.parse().map_err(|_| Error::Setting {
            variable,
            value: text.into(),
            expected: expected.into(),
        }),
    }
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
