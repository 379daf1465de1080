//! What `backward` refuses, leaves alone and keeps.

use crate::check::values;
use anyhow::{ensure, Context, Result};
use candle::{CpuStorage, CustomOp1, DType, Device, Layout, Shape, Tensor, Var};
use test_support::gpu;

fn refusal(result: &Tensor) -> Result<String> {
    let error = result.sum_all()?.backward().err();
    Ok(error.context("it gave gradients")?.to_string())
}

#[test]
fn an_op_with_no_gradient_is_named() -> Result<()> {
    let x = Var::ones((1, 4, 2, 8), DType::F32, gpu())?;
    let ids = |values: &[u32]| Tensor::new(values, gpu());
    let written = |write: &dyn Fn(&Tensor) -> candle::Result<()>| {
        let target = x.zeros_like()?;
        write(&target)?;
        target.narrow(1, 0, 2)?.contiguous()? * 2.
    };
    let places = Tensor::zeros(x.shape(), DType::U32, gpu())?;
    let (rows, experts) = (
        x.reshape((8, 8))?,
        Tensor::ones((1, 8, 8), DType::F32, gpu())?,
    );
    let tokens = Tensor::arange(0u32, 8, gpu())?;
    let (packed, pages) = (x.squeeze(0)?, ids(&[0])?.unsqueeze(0)?);
    let starts = ids(&[0, 4])?;
    let on_cpu = x.to_device(&Device::Cpu)?;
    let no_mask = candle_nn::attention::AttnMask::None;
    let (frozen, slopes) = (x.detach(), Var::ones(2, DType::F32, gpu())?);
    let results = [
        (
            "ALiBi",
            candle_flash_attn::flash_attn_alibi(&frozen, &frozen, &frozen, &slopes, 1., false)?,
        ),
        (
            "InterleavedKvCache",
            candle_nn::kv_cache::InterleavedKvCache::new(8).append(&x, &x)?,
        ),
        ("slice-set", written(&|target| target.slice_set(&x, 1, 0))?),
        (
            "scatter-set",
            written(&|target| target.scatter_set(&places, &x, 1))?,
        ),
        (
            "scatter-add-set",
            written(&|target| target.scatter_add_set(&places, &x, 1))?,
        ),
        (
            "slice-set",
            candle_nn::kv_cache::KvCache::new(1, 8).append(&x, &x)?.0,
        ),
        ("upsample_bilinear2d", x.upsample_bilinear2d(4, 16, false)?),
        (
            "moe_gemm",
            candle_nn::moe::moe_gemm(&rows, &experts, &None, &tokens, &ids(&[0; 8])?, 1, true)?,
        ),
        (
            "block table",
            candle_flash_attn::flash_attn_varlen_paged_windowed(
                &packed, &x, &x, &starts, &starts, &pages, None, 4, 4, 1., None, None, 4, None,
            )?,
        ),
        (
            "CPU's flash attention",
            candle_nn::attention::flash_attn::<f32>(
                &on_cpu, &on_cpu, &on_cpu, 1., no_mask, None, None,
            )?,
        ),
    ];
    for (name, result) in results {
        let error = refusal(&result).context(name)?;
        ensure!(error.contains(name), "{error}");
        // With no variable behind it, nothing needs its gradient.
        let other = Var::ones((), DType::F32, result.device())?;
        result
            .detach()
            .broadcast_mul(&other)?
            .sum_all()?
            .backward()?;
    }
    Ok(())
}

#[test]
fn a_write_in_place_spoils_what_comes_after_it_and_nothing_before() -> Result<()> {
    for device in [gpu(), &Device::Cpu] {
        let x = Var::ones((2, 3), DType::F32, device)?;
        let (node, plain) = ((x.as_tensor() * 2.)?, x.zeros_like()?);
        let before = node.add(&plain)?;
        node.slice_set(&plain.narrow(0, 0, 1)?, 0, 0)?;
        // Through a view, of what was computed from the target itself.
        (plain.narrow(0, 1, 1)?).slice_set(&before.narrow(0, 0, 1)?, 0, 0)?;
        for written in [&node, &plain] {
            let error = refusal(&before.add(&written.sqr()?)?)?;
            ensure!(error.contains("slice-set"), "{error}");
            ensure!(written.backward().is_err() && !written.detach().track_op());
        }
        let store = before.sum_all()?.backward()?;
        assert_eq!(values(store.get(&x).context("no gradient")?)?, [2.; 6]);

        let zeroed = (x.as_tensor() * 2.)?;
        zeroed.zero_set()?;
        ensure!(refusal(&zeroed)?.contains("const-set"));
        // Setting a part of a variable is no part of a graph.
        x.narrow(0, 0, 1)?.zero_set()?;
        x.narrow(0, 0, 1)?.sum_all()?.backward()?;
    }
    Ok(())
}

#[test]
fn a_cache_that_concatenates_passes_on_the_new_keys_gradients() -> Result<()> {
    let x = Var::ones((1, 1, 2, 4), DType::F32, gpu())?;
    let mut cache = candle_nn::kv_cache::ConcatKvCache::new(2);
    for _ in 0..2 {
        let (k, v) = cache.append(&x, &(x.as_tensor() * 2.)?)?;
        let store = (k + v)?.sum_all()?.backward()?;
        assert_eq!(values(store.get(&x).context("no gradient")?)?, [3.; 8]);
        ensure!(cache.k().is_some_and(|k| !k.track_op()));
    }
    Ok(())
}

#[test]
fn starts_that_do_not_ascend_are_an_error() -> Result<()> {
    let device = test_support::own_gpu();
    // Heads this wide take ordinary ops, which read the starts on the host.
    let x = Var::ones((6, 1, 136), DType::F32, &device)?;
    let starts = Tensor::new(&[0u32, 4, 2, 6], &device)?;
    let result =
        candle_flash_attn::flash_attn_varlen(&x, &x, &x, &starts, &starts, 6, 6, 1., false);
    let error = refusal(&result?)?;
    ensure!(error.contains("must ascend"), "{error}");
    Ok(())
}

/// Doubles f32, and gives this gradient.
struct Doubling(Option<Tensor>);

impl CustomOp1 for Doubling {
    fn name(&self) -> &'static str {
        "doubling"
    }

    fn cpu_fwd(&self, x: &CpuStorage, layout: &Layout) -> candle::Result<(CpuStorage, Shape)> {
        let doubled = x.as_slice::<f32>()?.iter().map(|x| 2. * x).collect();
        Ok((CpuStorage::F32(doubled), layout.shape().clone()))
    }

    fn bwd(&self, _: &Tensor, _: &Tensor, _: &Tensor) -> candle::Result<Option<Tensor>> {
        Ok(self.0.clone())
    }
}

#[test]
fn ops_that_ask_for_no_gradient_are_quiet() -> Result<()> {
    let x = Var::new(&[1.25f32, 2.], &Device::Cpu)?;
    let cut = [
        x.detach(),
        x.apply_op1_no_bwd(&Doubling(None))?,
        x.apply_op1(Doubling(None))?,
        x.round()?,
    ];
    for cut in cut {
        let store = (cut * 3.)?.add(&x)?.sum_all()?.backward()?;
        assert_eq!(values(store.get(&x).context("no gradient")?)?, [1., 1.]);
    }
    Ok(())
}

#[test]
fn a_custom_gradient_that_does_not_fit_is_an_error() -> Result<()> {
    let x = Var::new(&[1f32, 2.], &Device::Cpu)?;
    for (wrong, cause) in [(x.get(0)?, "shape"), (x.to_dtype(DType::F64)?, "dtype")] {
        let error = refusal(&x.apply_op1(Doubling(Some(wrong)))?)?;
        ensure!(error.contains(cause), "{error}");
    }
    Ok(())
}

#[test]
fn variables_do_not_share_a_gradients_memory() -> Result<()> {
    let [a, b] = [0; 2].map(|_| Var::ones(3, DType::F32, gpu()));
    let (a, b) = (a?, b?);
    let store = a.add(&b)?.sqr()?.sum_all()?.backward()?;
    store.get(&a).context("no gradient")?.zero_set()?;
    assert_eq!(values(store.get(&b).context("no gradient")?)?, [4.; 3]);
    Ok(())
}

#[test]
fn a_graph_may_be_deeper_than_the_stack_and_be_walked_twice() -> Result<()> {
    let x = Var::new(1f64, &Device::Cpu)?;
    let sum = (0..100_000).try_fold(x.as_tensor().clone(), |sum, _| sum.add(&x))?;
    for _ in 0..2 {
        assert_eq!(
            values(sum.backward()?.get(&x).context("no gradient")?)?,
            [100_001.]
        );
    }
    Ok(())
}

#[test]
fn a_node_whose_values_were_not_kept_says_so() -> Result<()> {
    let device = test_support::own_gpu();
    let x = Var::ones(3, DType::F32, &device)?;
    let result = ((x.as_tensor() * 2.)? + 1.)?;
    let [last, middle, first] = result.sorted_nodes()[..] else {
        anyhow::bail!("there are not three nodes")
    };
    assert_eq!([values(first)?, values(last)?], [[1.; 3], [3.; 3]]);
    for read in [middle.clone(), middle.exp()?] {
        let error = values(&read).err().context("it gave values")?.to_string();
        ensure!(error.contains("has not kept"), "{error}");
    }
    Ok(())
}

/// The variable is read once by each thread, so the test runs again in a process that has it.
#[test]
fn second_derivatives_are_right_or_refused() -> Result<()> {
    const VARIABLE: &str = "CANDLE_GRAD_DO_NOT_DETACH";
    if std::env::var_os(VARIABLE).is_none() {
        let mut again = std::process::Command::new(std::env::current_exe()?);
        let output = again
            .env(VARIABLE, "1")
            .arg("second_derivatives_are")
            .output()?;
        let text = String::from_utf8_lossy(&output.stdout);
        ensure!(
            output.status.success() && text.contains("1 passed"),
            "{text}"
        );
        return Ok(());
    }
    let slope = |result: Tensor, x: &Var| -> Result<Tensor> {
        result
            .sum_all()?
            .backward()?
            .remove(x)
            .context("no gradient")
    };
    for device in [gpu(), &Device::Cpu] {
        let x = Var::new(&[[[[1f32, 2.]]]], device)?;
        // Each is the sum of the cubes.
        let by_matmul = x.sqr()?.matmul(&x.t()?)?;
        let by_conv = x.sqr()?.conv2d(&x, 0, 1, 1, 1)?;
        for cubes in [by_matmul, by_conv] {
            assert_eq!(values(&slope(slope(cubes, &x)?, &x)?)?, [6., 12.]);
        }
        let normed = candle_nn::ops::rms_norm(&x, &Tensor::new(&[1f32, 3.], device)?, 0.)?;
        let error = refusal(&slope(normed, &x)?)?;
        ensure!(error.contains("the gradient of rms-norm"), "{error}");
    }
    Ok(())
}
