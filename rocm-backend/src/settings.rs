//! The environment variables that choose between two ways of running.

use crate::error::{Error, Result};

/// Whether `variable` is `other`. Unset or empty, it means `usual`.
fn is_other(variable: &'static str, [usual, other]: [&str; 2]) -> Result<bool> {
    let value = std::env::var_os(variable).unwrap_or_default();
    match value.to_string_lossy().trim().to_lowercase() {
        chosen if chosen.is_empty() || chosen == usual => Ok(false),
        chosen if chosen == other => Ok(true),
        _ => Err(Error::Setting {
            variable,
            value: value.to_string_lossy().into(),
            expected: format!("`{usual}` or `{other}`"),
        }),
    }
}

pub fn exact_allocation() -> Result<bool> {
    is_other("CANDLE_ROCM_ALLOCATOR", ["caching", "exact"])
}

pub fn fusion() -> Result<bool> {
    is_other("CANDLE_ROCM_FUSION", ["on", "off"]).map(|off| !off)
}
