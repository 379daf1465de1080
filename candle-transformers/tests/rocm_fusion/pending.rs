//! What users see of pending ops: late errors, gradients, `flush`, the switch and the trace.

use crate::{agree, device, launches, random, values};
use anyhow::Result;
use candle_core::{DType, Device, Tensor, Var};
use rand::rngs::StdRng;
use rand::SeedableRng;
use std::process::{Command, Output};

/// More than any GPU holds.
fn too_large(device: &Device) -> candle_core::Result<Tensor> {
    Tensor::new(1f32, device)?
        .broadcast_as((1 << 24, 1 << 24))?
        .sin()
}

fn assert_names_the_op<T>(outcome: candle_core::Result<T>) {
    let message = outcome.err().expect("an error").to_string();
    assert!(
        message.contains("earlier sin") && message.contains("out of GPU memory"),
        "{message}"
    );
}

#[test]
fn a_late_failure_names_its_op_and_spoils_only_what_depends_on_it() -> Result<()> {
    let device = device(true);
    let (good, cache) = (
        Tensor::new(&[1f32, 2.], &device)?,
        Tensor::zeros(4, DType::F32, &device)?,
    );
    let spoiled = (too_large(&device)?.get(3)?.narrow(0, 0, 2)? + &good)?;
    let joined = Tensor::cat(&[&good, &spoiled], 0)?;
    cache.slice_set(&spoiled, 0, 0)?;
    cache.slice_set(&good.sqr()?, 0, 2)?;
    let ids = Tensor::new(&[1u32, 0], &device)?;
    let sums = [
        good.index_add(&ids, &spoiled, 0)?,
        good.scatter_add(&ids, &spoiled, 0)?,
    ];
    good.scatter_set(&ids, &spoiled, 0)?;

    assert_names_the_op(device.synchronize());
    device.synchronize()?;
    assert_names_the_op(spoiled.to_vec1::<f32>());
    assert_names_the_op(joined.exp()?.to_vec1::<f32>());
    assert_eq!(cache.to_vec1::<f32>()?, [0., 0., 1., 4.]);
    for sum in sums {
        assert_names_the_op(sum.to_vec1::<f32>());
    }
    assert_eq!(good.to_vec1::<f32>()?, [1., 2.]);
    Ok(())
}

#[test]
fn without_fusion_the_call_itself_fails() {
    let message = too_large(&device(false)).unwrap_err().to_string();
    assert!(message.contains("out of GPU memory"), "{message}");
}

#[test]
fn gradients_have_their_intermediates() -> Result<()> {
    let [fused, eager] = [true, false].map(|fuses| {
        let device = device(fuses);
        let x = Var::randn(0f32, 1., (2, 9, 8), &device)?;
        let weights = candle_nn::ops::softmax(&(x.matmul(&x.t()?)? * 0.3)?, 2)?;
        let loss = (weights.matmul(&x)?.silu()? + 1.)?.sqr()?.sum_all()?;
        values(loss.backward()?.get(&x).unwrap())
    });
    agree(&fused?, &eager?, 0.)
}

/// So that a benchmark which drops its results measures something.
#[test]
fn a_result_that_no_op_reads_is_still_computed() -> Result<()> {
    let device = device(true);
    drop(Tensor::new(&[1f32], &device)?.exp()?);
    assert_eq!(launches(&device), 1);
    let row = Tensor::new(&[1f32; 8], &device)?;
    drop(candle_nn::ops::rms_norm(&row, &row, 1e-5)?);
    assert_eq!(launches(&device), 2);
    Ok(())
}

#[test]
fn flush_starts_what_is_pending() -> Result<()> {
    for (flushes, expected) in [(false, 1), (true, 2)] {
        let device = device(true);
        let inner = Tensor::new(&[1f32], &device)?.exp()?;
        if flushes {
            device.as_rocm_device()?.flush()?;
        }
        let _outer = (inner + 1.)?;
        assert_eq!(launches(&device), expected);
    }
    Ok(())
}

/// The next test runs this one with the variables set.
#[test]
fn a_chain_on_a_device_as_it_opens() -> Result<()> {
    let x = Tensor::new(&[2f32, 3.], &Device::new_rocm(0)?)?;
    let y = x.sqr()?.neg()?;
    assert_eq!(y.to_vec1::<f32>()?, [-4., -9.]);
    Ok(())
}

fn run_chain(fusion: &str, trace: &str) -> Result<Output> {
    run_test("a_chain_on_a_device_as_it_opens", fusion, trace)
}

fn run_test(name: &str, fusion: &str, trace: &str) -> Result<Output> {
    let mut test = Command::new(std::env::current_exe()?);
    test.args(["--nocapture", name]);
    Ok(test
        .env("CANDLE_ROCM_FUSION", fusion)
        .env("CANDLE_ROCM_TRACE", trace)
        .output()?)
}

#[test]
fn the_trace_shows_ops_and_launches_with_fusion_on_and_off() -> Result<()> {
    let file = std::env::temp_dir().join(format!("candle-rocm-trace-{}.json", std::process::id()));
    for (fusion, kernels) in [
        ("", &["expr_strided_u8"][..]),
        ("OFF", &["unary_sqr_f32", "unary_neg_f32"]),
    ] {
        assert!(run_chain(fusion, &file.to_string_lossy())?.status.success());
        let events: Vec<serde_json::Value> = serde_json::from_slice(&std::fs::read(&file)?)?;
        let of =
            |category: &'static str| events.iter().filter(move |event| event["cat"] == category);
        let names = |category| {
            of(category)
                .map(|event| event["name"].as_str().unwrap())
                .collect::<Vec<_>>()
        };
        assert_eq!(names("op"), ["sqr", "neg"]);
        assert_eq!(names("launch"), kernels);
        assert!(of("launch").all(|event| event["dur"].as_f64() > Some(0.)));
    }
    std::fs::remove_file(file)?;

    for (fusion, trace, cause) in [
        ("no", "", "`on` or `off`"),
        ("", "/nowhere/trace", "/nowhere/trace"),
    ] {
        let output = run_chain(fusion, trace)?;
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause));
    }
    Ok(())
}

#[test]
fn the_trace_says_why_attention_was_not_fused() -> Result<()> {
    let file = std::env::temp_dir().join(format!("candle-rocm-misses-{}.json", std::process::id()));
    let name = "scores_that_are_rounded_to_integers_are_not_attention";
    assert!(run_test(name, "", &file.to_string_lossy())?
        .status
        .success());
    let mut events: Vec<serde_json::Value> = serde_json::from_slice(&std::fs::read(&file)?)?;
    std::fs::remove_file(file)?;
    events.retain(|event| event["cat"] == "unfused");
    // The test's other attention is fused.
    assert_eq!(events.len(), 1);
    assert_eq!(events[0]["name"], "attention");
    assert!(events[0]["args"]["why"]
        .to_string()
        .contains("the scores pass through other ops"));
    Ok(())
}

#[test]
fn independent_small_ops_share_a_launch() -> Result<()> {
    let run = |fuses| -> Result<(Vec<Vec<f64>>, u64)> {
        let (device, rng) = (device(fuses), &mut StdRng::seed_from_u64(1));
        let wide = random(rng, &[3, 5, 67], DType::F32, &device)?;
        let row = random(rng, &[67], DType::F32, &device)?;
        let half = random(rng, &[9], DType::BF16, &device)?;
        let before = launches(&device);
        let results = [
            wide.broadcast_add(&row)?,
            row.narrow(0, 5, 7)?.exp()?,
            wide.broadcast_div(&row.narrow(0, 66, 1)?)?,
            half.silu()?,
            half.to_dtype(DType::F16)?,
        ];
        let count = launches(&device) - before;
        Ok((results.iter().map(values).collect::<Result<_>>()?, count))
    };
    let ((fused, few), (eager, many)) = (run(true)?, run(false)?);
    assert_eq!(fused, eager);
    assert!(few == 1 && many >= 5, "{few} and {many} launches");
    Ok(())
}

#[test]
fn empty_tensors_in_a_pattern() -> Result<()> {
    let device = device(true);
    let table = Tensor::ones((4, 32), DType::BF16, &device)?.narrow(0, 0, 0)?;
    let (cos, sin) = (table.to_dtype(DType::F32)?, table.to_dtype(DType::F32)?);
    let empty = Tensor::zeros((1, 2, 0, 64), DType::F32, &device)?;
    let turned = candle_nn::rotary_emb::rope(&empty, &cos, &sin)?;
    assert!(values(&turned)?.is_empty());

    let query = Tensor::ones((1, 4, 1, 64), DType::F32, &device)?;
    let [k, v] = [empty.force_contiguous()?, empty.force_contiguous()?];
    let attended = candle_nn::ops::sdpa(&query, &k, &v, None, false, 1., 1.)?;
    drop((k, v));
    assert_eq!(values(&attended)?, [0.; 256]);
    Ok(())
}
