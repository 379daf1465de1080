//! Results on the GPU, for all that the tuner runs and all that a file may hold.

use super::*;
use crate::tune::suites::SUITES;
use crate::tune::workload::Op::*;
use candle_core::quantized::GgmlDType::{Q4K, Q4_0, Q8_0};
use candle_core::DType::{BF16, F16, F32, F64};
use rocm_backend::probe;
use std::collections::HashSet;

fn gpu(shrink: usize) -> Result<Gpu> {
    let device = Device::new_rocm(0)?;
    device.as_rocm_device()?.set_fusion(true);
    let mut setup = probe::setup(device.as_rocm_device()?.backend().info())?;
    (setup.blas, setup.miopen) = (None, None);
    Ok(Gpu {
        setup,
        device,
        shrink,
        start: Instant::now(),
    })
}

#[test]
fn every_workload_agrees_with_its_reference() -> Result<()> {
    let gpu = gpu(128)?;
    for suite in SUITES {
        let mut timer = Timer::new(&gpu, suite.pin, 1)?;
        for (at, workload) in suite.workloads().enumerate() {
            assert!(timer.load(workload)?, "{workload}");
            let run = timer.run(at, &Tuning::new(&gpu.setup.arch));
            timer.verify(&run).with_context(|| workload.to_string())?;
        }
    }
    Ok(())
}

#[test]
fn one_wrong_element_is_a_flaw_that_names_the_workload() -> Result<()> {
    let gpu = gpu(1)?;
    let mut timer = Timer::new(&gpu, |_| (), 1)?;
    timer.load(Workload(Update, F32, &[5]))?;
    let last = timer.loaded[0].expected.last_mut().unwrap();
    *last = last.add(&Tensor::new(&[0., 0., 0., 0., 0.01f64], &Device::Cpu)?)?;
    let flaw = timer.check(0, &Tuning::new(&gpu.setup.arch))?.err();
    let is_named = |text: &str| text.starts_with("Update f32 5: element 4");
    assert!(
        matches!(&flaw, Some(Flaw::Wrong(text)) if is_named(text)),
        "{flaw:?}"
    );
    Ok(())
}

/// For each suite, the compute units to pretend, and small workloads that its keys then change.
#[rustfmt::skip]
const SMALL: &[(&str, usize, &[Workload])] = &[
    ("decoding", 1, &[Workload(Quantized(Q4_0), F32, &[1, 64, 300]), Workload(Linear, F16, &[3, 64, 50]), Workload(Experts(Q8_0), F32, &[1, 3, 64, 41])]),
    ("f32 products", 4, &[Workload(Matmul, F32, &[33, 41, 35])]),
    ("f16 products", 4, &[Workload(Matmul, F16, &[33, 41, 35])]),
    ("bf16 products", 4, &[Workload(Matmul, BF16, &[33, 41, 35])]),
    ("f64 products", 4, &[Workload(Matmul, F64, &[33, 41, 35])]),
    ("tiles and splits", 2, &[Workload(Quantized(Q4K), F32, &[65, 768, 9]), Workload(Experts(Q8_0), F32, &[3, 2, 544, 9]), Workload(Conv, F32, &[1, 8, 40, 9, 3, 1, 1])]),
    ("slabs", 4, &[Workload(Conv, F16, &[1, 32, 40, 12, 3, 2, 1]), Workload(Quantized(Q8_0), BF16, &[9, 32, 17])]),
    ("tiles of bytes", 4, &[Workload(Quantized(Q4K), F32, &[65, 256, 9]), Workload(Experts(Q8_0), F32, &[3, 2, 64, 9])]),
    ("MIOpen in f32", 4, &[Workload(Conv, F32, &[1, 4, 6, 5, 3, 1, 1])]),
    ("MIOpen in halves", 4, &[Workload(Conv, BF16, &[1, 4, 6, 5, 3, 1, 1])]),
    ("MIOpen in groups", 4, &[Workload(Conv, F32, &[1, 4, 6, 5, 3, 1, 2])]),
    ("MIOpen, transposed", 4, &[Workload(TransposedConv, F16, &[1, 4, 6, 3, 2, 2])]),
    ("products of halves in f32", 4, &[Workload(TransposedConv, F16, &[1, 16, 8, 5, 2, 2]), Workload(TransposedConv, BF16, &[1, 16, 8, 5, 2, 2])]),
    ("quantized prompts", 4, &[Workload(Quantized(Q8_0), BF16, &[70, 32, 17]), Workload(Quantized(Q8_0), BF16, &[770, 32, 9])]),
    ("quantized batches", 4, &[Workload(Quantized(Q4_0), F32, &[12, 64, 17]), Workload(Quantized(Q4_0), F32, &[127, 64, 17])]),
    ("attention while decoding", 16, &[Workload(Attention, F32, &[1, 2, 1, 1, 530, 64]), Workload(Attention, F16, &[1, 4, 1, 1, 140, 64])]),
    ("attention of a few queries", 8, &[Workload(Attention, F16, &[1, 2, 1, 3, 270, 32]), Workload(Attention, F32, &[1, 1, 1, 20, 130, 32])]),
    ("small linear layers", 1, &[Workload(Linear, F32, &[33, 264, 33]), Workload(Linear, F16, &[40, 1032, 70])]),
    ("a few rows of halves", 1, &[Workload(Matmul, BF16, &[2, 72, 40]), Workload(Linear, F16, &[7, 4104, 9])]),
    ("mixtures of experts", 4, &[Workload(Experts(Q8_0), F32, &[1, 3, 64, 9]), Workload(Experts(Q8_0), F32, &[5, 3, 64, 9])]),
    ("convolutions", 4, &[Workload(Conv, F32, &[2, 8, 16, 9, 3, 1, 1]), Workload(Conv, F16, &[1, 32, 40, 12, 3, 2, 1]), Workload(Conv, F32, &[1, 16, 12, 7, 3, 1, 2]), Workload(TransposedConv, F16, &[1, 16, 8, 5, 2, 2])]),
    ("reductions", 1, &[Workload(Sum, F32, &[9, 700, 1]), Workload(Sum, F32, &[1, 40000, 1]), Workload(Sum, BF16, &[1, 600, 24])]),
    ("softmax", 4, &[Workload(Softmax, F32, &[5, 17]), Workload(Softmax, F16, &[5, 33]), Workload(Softmax, F32, &[3, 1027])]),
    ("long norms", 4, &[Workload(Norm, F32, &[2, 5000]), Workload(Norm, F32, &[1, 270000])]),
    ("transposed operands", 4, &[Workload(AddTransposed, F32, &[3, 5, 70]), Workload(AddTransposed, F16, &[2, 33, 1001])]),
    ("optimizer steps", 4, &[Workload(Update, F32, &[5000]), Workload(Update, F32, &[66000])]),
    ("scatters", 4, &[Workload(IndexAdd, F32, &[3, 2, 8]), Workload(IndexAdd, F32, &[250, 7, 3])]),
    ("products of scattered heads", 4, &[Workload(Heads, F16, &[3, 4, 9, 16])]),
];

/// Keys whose effect the counters show on every target. Others change only a grid or a kernel.
#[rustfmt::skip]
const CHANGE_LAUNCHES: &[&str] = &[
    "max_small_", "min_group", "small_tile", "max_gemv_slots", "keys_to_split", "reduce_loads",
    "max_fused_norm", "min_transposed", "max_multi_tensor", "max_searched",
];

#[test]
fn every_candidate_and_each_end_of_every_range_gives_right_results() -> Result<()> {
    let mut gpu = gpu(1)?;
    let device = gpu.device.as_rocm_device()?.clone();
    let has_rocblas = probe::rocblas_serves(device.backend().info());
    let has_miopen = probe::miopen_serves(device.backend().info());
    for suite in SUITES {
        let small = SMALL.iter().find(|small| small.0 == suite.name);
        let &(_, units, workloads) = small.context(suite.name)?;
        gpu.setup.arch.compute_units = units;
        let mut timer = Timer::new(&gpu, suite.pin, 1)?;
        timer.room[1] = 0;
        for &workload in workloads {
            assert!(timer.load(workload)?);
        }
        let defaults = Tuning::new(&gpu.setup.arch);
        let keys = suite.keys(&defaults);
        for tunable in defaults
            .tunables()
            .iter()
            .filter(|it| keys.contains(&it.key))
        {
            let (key, mut counts) = (tunable.key, HashSet::new());
            let ends = tunable
                .limits
                .iter()
                .filter(|end| !tunable.candidates.contains(end));
            for value in tunable.candidates.iter().chain(ends) {
                let (mut tuning, before) = (defaults.clone(), device.counters());
                tuning.set(key, value).unwrap();
                for (at, workload) in workloads.iter().enumerate() {
                    // The other operand's results are what a part that is left unwritten would hold.
                    let run = timer.run(at, &tuning);
                    timer.batch(&run, 1)?;
                    (timer.verify(&run))
                        .with_context(|| format!("{key} = {value} on {workload}"))?;
                }
                let after = device.counters();
                counts.insert((
                    after.launches - before.launches,
                    after.blas_calls - before.blas_calls,
                    after.miopen_calls - before.miopen_calls,
                ));
            }
            let shows = CHANGE_LAUNCHES.iter().any(|part| key.contains(part))
                || (has_rocblas && key.starts_with("blas."))
                || (has_miopen && key.starts_with("miopen."));
            assert!(counts.len() > 1 || !shows, "{key} changed nothing");
        }
    }
    Ok(())
}
