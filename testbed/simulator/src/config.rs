//! The set-up, read once from the `CANDLE_SIM_*` variables that `cargo xtask sim` sets.

use crate::die;
use crate::target::{Target, TARGETS};
use std::sync::LazyLock;
use std::time::Duration;

pub struct Config {
    pub gpus: Vec<&'static Target>,
    pub integrated: Option<u64>,
    pub vram_bytes: u64,
    pub checks: bool,
    pub seed: u64,
    pub stats: bool,
    pub cost: bool,
    pub cost_log: Option<String>,
    pub audit: bool,
    pub dry_run: bool,
    pub fail_allocation: Option<u64>,
    pub fail_dispatch: Option<u64>,
    pub handler_delay: Duration,
}

pub static CONFIG: LazyLock<Config> = LazyLock::new(|| Config {
    gpus: text("ARCH")
        .unwrap_or("gfx1100".into())
        .split(',')
        .map(target)
        .collect(),
    integrated: number("INTEGRATED"),
    vram_bytes: number("VRAM").unwrap_or(8192) << 20,
    checks: !flag("NO_CHECKS"),
    seed: number("SEED").unwrap_or(0),
    stats: flag("STATS"),
    cost: flag("COST"),
    cost_log: text("COST_LOG"),
    audit: flag("AUDIT"),
    dry_run: flag("DRY_RUN"),
    fail_allocation: number("FAIL_ALLOCATION"),
    fail_dispatch: number("FAIL_DISPATCH"),
    handler_delay: Duration::from_micros(number("HANDLER_DELAY").unwrap_or(0)),
});

impl Config {
    pub fn counts_cost(&self) -> bool {
        self.cost || self.cost_log.is_some()
    }
}

fn text(name: &str) -> Option<String> {
    std::env::var(format!("CANDLE_SIM_{name}"))
        .ok()
        .filter(|value| !value.is_empty())
}

fn number(name: &str) -> Option<u64> {
    let value = text(name)?;
    match value.parse::<u32>() {
        Ok(number) => Some(number.into()),
        Err(error) => die(format!("CANDLE_SIM_{name}={value}: {error}")),
    }
}

fn flag(name: &str) -> bool {
    number(name).is_some_and(|value| value != 0)
}

fn target(name: &str) -> &'static Target {
    TARGETS
        .iter()
        .find(|target| target.name == name)
        .unwrap_or_else(|| {
            let known: Vec<_> = TARGETS.iter().map(|target| target.name).collect();
            die(format!(
                "cannot simulate {name:?}; the targets are {}",
                known.join(", ")
            ))
        })
}
