//! How the programs tell a test what they computed, and where.

use anyhow::Result;
use candle_core::Device;
use serde_json::{json, Value};

pub fn report(device: &Device, values: impl Into<Value>) -> Result<()> {
    let launches = match device {
        Device::Rocm(gpu) => gpu.counters().launches,
        _ => 0,
    };
    println!(
        "{}",
        json!({ "launches": launches, "values": values.into() })
    );
    Ok(())
}

pub fn arguments() -> Vec<String> {
    std::env::args().skip(1).collect()
}
