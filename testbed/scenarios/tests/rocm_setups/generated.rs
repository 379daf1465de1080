//! Generated kernels in a process that has none in its cache.

use crate::in_child;
use anyhow::Result;
use candle_core::{Device, Tensor};

pub fn with_empty_cache(more: &[(&str, &str)], body: impl FnOnce() -> Result<()>) {
    let cache = tempfile::tempdir().unwrap();
    let variables = [
        &[("CANDLE_ROCM_CACHE_DIR", cache.path().to_str().unwrap())],
        more,
    ]
    .concat();
    in_child(&variables, 0, "", body);
}

/// Its values, and its launches.
pub fn graph(device: &Device) -> Result<(Vec<f32>, u64)> {
    let (x, gpu) = (Tensor::arange(0f32, 99., device)?, device.as_rocm_device()?);
    let before = gpu.counters().launches;
    let result = x.sin()?.broadcast_div(&x.cos()?.sum_keepdim(0)?)?;
    Ok((result.to_vec1()?, gpu.counters().launches - before))
}

#[test]
fn ordinary_kernels_serve_until_the_generated_one_is_ready() {
    with_empty_cache(&[], || {
        let device = Device::new_rocm(0)?;
        let (values, launches) = graph(&device)?;
        assert_eq!(launches, 4);
        // Nobody asks for the compilation, and no run waits for it.
        let mut runs = (0..600).map(|_| {
            std::thread::sleep(std::time::Duration::from_millis(100));
            graph(&device).unwrap()
        });
        assert!(runs.any(|run| {
            assert_eq!(run.0, values);
            run.1 == 1
        }));
        Ok(())
    });
}

#[test]
fn a_caller_can_wait_for_it_or_turn_it_off() {
    let launches = || {
        let device = Device::new_rocm(0)?;
        (0..3).try_for_each(|_| graph(&device).map(drop))?;
        device.as_rocm_device()?.wait_for_kernels();
        anyhow::Ok(graph(&device)?.1)
    };
    for setting in ["", "off"] {
        with_empty_cache(&[("CANDLE_ROCM_JIT", setting)], || {
            let is_off = std::env::var("CANDLE_ROCM_JIT")? == "off";
            assert_eq!(launches()?, if is_off { 4 } else { 1 });
            Ok(())
        });
    }
}

#[test]
fn a_process_may_end_while_the_compiler_works() {
    let ways = ["0", "1", "30", "120"].map(|delay| ["own", "other"].map(|thread| (delay, thread)));
    for (delay, thread) in ways.concat() {
        with_empty_cache(&[("DELAY", delay), ("THREAD", thread)], || {
            let device = Device::new_rocm(0)?;
            (0..3).try_for_each(|_| graph(&device).map(drop))?;
            std::thread::sleep(std::time::Duration::from_millis(
                std::env::var("DELAY")?.parse()?,
            ));
            if std::env::var("THREAD")? == "other" {
                // As a handler of Ctrl-C does.
                let _ = std::thread::spawn(|| std::process::exit(0)).join();
            }
            Ok(())
        });
    }
}
