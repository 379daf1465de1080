//! Runs a case on a GPU to find its [`Cost`].

use crate::cost::{Attention, Cost, BATCHES};
use crate::models::{self, decoders};
use crate::{Case, Trial};
use anyhow::{Context, Result};
use candle_core::quantized::GgmlDType;
use candle_core::rocm_backend::Compilation;
use candle_core::{DType, Device, Tensor};
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;

/// Long enough for a KV cache to have spare room.
const PROMPT: usize = 40;
/// Tokens that bring the cache into order.
const WARM_UP: usize = 3;
/// The deeper model has this many times the layers.
const DEPTH: usize = 3;

impl Case {
    /// `trace` is the file that `CANDLE_ROCM_TRACE` names.
    pub fn cost(&self, device: &Device, trace: &Path) -> Result<Cost> {
        device.as_rocm_device()?.set_compilation(Compilation::Off);
        device.synchronize()?;
        // The file ends in a bracket, which later entries overwrite.
        let start = trace.metadata()?.len().saturating_sub(2);
        let outputs = models::run(&Trial::new(self, DType::F16, device))?;
        device.synchronize()?;
        drop(outputs);
        let mut file = BufReader::new(File::open(trace)?);
        file.seek(SeekFrom::Start(start))?;
        let (mut has_fused, mut has_missed) = (false, false);
        for line in file.lines() {
            let line = line?;
            has_fused |= line.starts_with(r#"{"name":"attn_"#);
            has_missed |= line.starts_with(r#"{"name":"attention","cat":"unfused""#);
        }
        let attention = match (has_fused, has_missed) {
            (false, false) => Attention::Absent,
            (true, false) => Attention::Fused,
            (true, true) => Attention::PartlyFused,
            (false, true) => Attention::Unfused,
        };
        let mut launches = [None; BATCHES.len()];
        if !self.facts.runs.is_empty() && self.deeper(DEPTH).is_some() {
            for (launches, batch) in launches.iter_mut().zip(BATCHES) {
                *launches = Some(self.launches_per_layer(batch, device)?);
            }
        }
        Ok(Cost {
            case: self.name.clone(),
            module: self.facts.module.clone(),
            launches,
            attention,
        })
    }

    /// Of our kernels and of rocBLAS's, for one decoded token in f16, or with a GGUF file in Q8_0.
    pub fn launches_per_layer(&self, batch: usize, device: &Device) -> Result<f64> {
        let deeper = self.deeper(DEPTH).context("the case counts no layers")?;
        let added = deeper.layers().unwrap_or_default() - self.layers().unwrap_or_default();
        let (fewer, more) = (token(self, batch, device)?, token(&deeper, batch, device)?);
        Ok((more - fewer) / added as f64)
    }
}

fn token(case: &Case, batch: usize, device: &Device) -> Result<f64> {
    let gpu = device.as_rocm_device()?;
    gpu.set_compilation(Compilation::Off);
    let trial = Trial {
        quantized: Some(GgmlDType::Q8_0),
        ..Trial::new(case, DType::F16, device)
    };
    let mut step = decoders::load(&trial, batch)?;
    let mut launches_for = |position, length| -> Result<f64> {
        let ids = Tensor::from_iter((0..(batch * length) as u32).map(|id| id % 16), device)?;
        let before = gpu.counters();
        let _logits = step(&ids.reshape((batch, length))?, position)?;
        let after = gpu.counters();
        Ok((after.launches + after.blas_calls - before.launches - before.blas_calls) as f64)
    };
    launches_for(0, PROMPT)?;
    for position in PROMPT..PROMPT + WARM_UP {
        launches_for(position, 1)?;
    }
    gpu.set_compilation(Compilation::AtOnce);
    launches_for(PROMPT + WARM_UP, 1)
}
