//! The launches and the memory of backward passes.

use anyhow::{ensure, Result};
use candle::rocm_backend::Compilation;
use candle::{DType, Device, Module, Tensor, Var};
use candle_nn::{loss, ops, AdamW, Linear, Optimizer};
use test_support::own_gpu;

fn launches(device: &Device, work: impl FnOnce() -> Result<()>) -> Result<u64> {
    let count = || {
        let counters = device.as_rocm_device()?.counters();
        Ok::<_, candle::Error>(counters.launches + counters.blas_calls)
    };
    let before = count()?;
    work()?;
    Ok(count()? - before)
}

/// Memory is counted for a whole GPU, so the test runs again in a process of its own.
fn alone(name: &str, test: impl FnOnce(&Device) -> Result<()>) -> Result<()> {
    const MARK: &str = "GRADIENT_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return test(&own_gpu());
    }
    let mut again = std::process::Command::new(std::env::current_exe()?);
    let output = again
        .env(MARK, "1")
        .env("CANDLE_ROCM_ALLOCATOR", "exact")
        .arg(name)
        .output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success() && text.contains("1 passed"),
        "{text}"
    );
    Ok(())
}

/// The most bytes that the work adds, and those that its result keeps.
fn memory<T>(
    device: &Device,
    work: impl FnOnce() -> candle::Result<T>,
) -> Result<(usize, usize, T)> {
    let rocm = device.as_rocm_device()?;
    device.synchronize()?;
    rocm.reset_peak_memory();
    let before = rocm.memory_use();
    let result = work()?;
    device.synchronize()?;
    let after = rocm.memory_use();
    Ok((
        after.peak - before.reserved,
        after.live.saturating_sub(before.live),
        result,
    ))
}

#[test]
fn frozen_weights_get_no_gradient() -> Result<()> {
    alone("frozen_weights_get", |device| {
        let frozen = Linear::new(Tensor::ones((512, 512), DType::F32, device)?, None);
        let x = Var::ones((2, 512), DType::F32, device)?;
        let loss = frozen.forward(&x)?.sum_all()?;
        let (peak, ..) = memory(device, || loss.backward())?;
        ensure!(peak < 512 * 512, "the pass took {peak} bytes");
        Ok(())
    })
}

#[test]
fn the_graph_keeps_only_what_gradients_need() -> Result<()> {
    alone("the_graph_keeps", |device| {
        let x = Var::ones((64, 256), DType::F32, device)?;
        let steps =
            || ops::softmax(&((x.as_tensor() * 0.5)? + 1.)?.relu()?.neg()?.add(&x)?, 1)?.sum_all();
        let (_, kept, _loss) = memory(device, steps)?;
        // The results of the ReLU and of the softmax.
        ensure!(kept / (4 * x.elem_count()) == 2, "it keeps {kept} bytes");
        Ok(())
    })
}

#[test]
fn attentions_gradients_take_no_memory_for_its_scores() -> Result<()> {
    alone("attentions_gradients_take", |device| {
        const LENGTH: usize = 512;
        let x = Var::ones((1, 1, LENGTH, 8), DType::F16, device)?;
        let loss = ops::sdpa(&x, &x, &x, None, true, 1., 1.)?.sum_all()?;
        let (peak, ..) = memory(device, || loss.backward())?;
        ensure!(peak < LENGTH * LENGTH / 2, "the pass took {peak} bytes");
        Ok(())
    })
}

#[test]
fn a_linear_layers_gradients_are_two_products_and_a_sum() -> Result<()> {
    let device = own_gpu();
    let [x, weight, bias] =
        [&[2, 16, 24][..], &[40, 24], &[40]].map(|dims| Var::ones(dims, DType::F32, &device));
    let layer = Linear::new(weight?.into_inner(), Some(bias?.into_inner()));
    let loss = layer.forward(x?.as_tensor())?.sqr()?.sum_all()?;
    let count = launches(&device, || Ok(loss.backward().map(drop)?))?;
    // The loss's own gradient takes two more.
    ensure!(count <= 5, "{count} launches");
    Ok(())
}

#[test]
fn elementwise_gradients_fuse() -> Result<()> {
    let device = own_gpu();
    device
        .as_rocm_device()?
        .set_compilation(Compilation::AtOnce);
    let x = Var::ones((8, 64), DType::BF16, &device)?;
    let loss = ops::softmax_last_dim(&(x.gelu()? * 0.5)?)?
        .sqr()?
        .sum_all()?;
    let count = launches(&device, || Ok(loss.backward().map(drop)?))?;
    ensure!(count <= 3, "{count} launches");
    Ok(())
}

#[test]
fn cross_entropy_and_its_gradient_each_take_one_pass() -> Result<()> {
    alone("cross_entropy_and_its", |device| {
        let logits = Var::ones((16, 5001), DType::BF16, device)?;
        let targets = Tensor::zeros(16, DType::U32, device)?;
        let (peak, ..) = memory(device, || {
            loss::cross_entropy(&logits, &targets)?.backward()
        })?;
        ensure!(
            peak / (2 * logits.elem_count()) == 1,
            "it took {peak} bytes"
        );
        Ok(())
    })
}

#[test]
fn an_optimizer_takes_many_variables_to_a_launch() -> Result<()> {
    let device = own_gpu();
    let vars = (1..=40).map(|count| Var::ones(count, DType::BF16, &device));
    let vars = vars.collect::<candle::Result<Vec<_>>>()?;
    let grads = Tensor::cat(&Vec::from_iter(vars.iter().map(Var::as_tensor)), 0)?
        .sum_all()?
        .backward()?;
    let mut adamw = AdamW::new_lr(vars, 0.1)?;
    assert_eq!(launches(&device, || Ok(adamw.step(&grads)?))?, 2);
    Ok(())
}
