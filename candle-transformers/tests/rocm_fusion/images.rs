//! Convolutions and group norms, with the elementwise ops that follow them.

use crate::scene::{check, Scene};
use crate::{device, values};
use anyhow::Result;
use candle_core::{DType, Device, Module, ModuleT, Tensor};
use candle_nn::{BatchNorm, GroupNorm};
use rand::Rng;

/// Of every kind that has a kernel of its own, and of those that have none.
fn convolve(scene: &mut Scene) -> Result<Tensor> {
    // An epilogue may change whether im2col is cheapest, and with that the order of the sums. So its
    // passes over memory are made free, or it gets no room.
    let takes_im2col = scene.pick(&[false, false, true]);
    if let Ok(gpu) = scene.device.as_rocm_device() {
        gpu.backend().adjust_tuning(|tuning| match takes_im2col {
            true => (tuning.tiles.store_cost, tuning.tiles.launch_cost) = (0, 0),
            false => tuning.general.scratch_bytes = 0,
        })?;
    }
    let (batch, side) = (scene.pick(&[1, 2]), scene.pick(&[5, 6, 8]));
    let (inputs, outputs, taps, stride, groups) = scene.pick(&[
        (9, 7, 3, 1, 1),
        (16, 34, 1, 1, 1),
        (3, 5, 3, 2, 1),
        (6, 6, 5, 1, 6),
        (4, 6, 2, 1, 2),
    ]);
    let x = scene.input(&[batch, inputs, side, side])?;
    if groups == 1 && scene.rng.random_ratio(1, 3) {
        let filters = scene.input(&[inputs, outputs, taps, taps])?;
        return scene.step(x.conv_transpose2d(&filters, 0, stride - 1, stride, 1));
    }
    let filters = scene.input(&[outputs, inputs / groups, taps, taps])?;
    scene.step(x.conv2d(&filters, taps / 2, stride, 1, groups))
}

#[test]
fn a_convolution_with_a_bias_a_residual_and_an_activation() {
    let block = |scene: &mut Scene| {
        let x = convolve(scene)?;
        let (batch, channels, rows, columns) = x.dims4()?;
        let images = scene.pick(&[1, batch]);
        let bias = scene.input(&[images, channels, 1, 1])?;
        // Its elements may start anywhere in a vector.
        let skipped = scene.pick(&[0, 1]);
        let residual = scene.input(&[x.elem_count() + skipped])?;
        let residual = residual.narrow(0, skipped, x.elem_count())?;
        let x = scene.step(x.broadcast_add(&bias))?;
        let x = scene.step(residual.reshape((batch, channels, rows, columns))? - x)?;
        Ok(x.silu()?)
    };
    check(block, 3, 0., 6);
}

#[test]
fn a_convolution_with_a_batch_norm() {
    let block = |scene: &mut Scene| {
        let x = convolve(scene)?;
        let [mean, variance, gain, bias] = [(); 4].map(|()| scene.input(&[x.dim(1)?]));
        let variance = (variance?.abs()? + 0.5)?;
        let norm = BatchNorm::new(x.dim(1)?, mean?, variance, gain?, bias?, 1e-5)?;
        let residual = scene.input(x.dims())?;
        let x = scene.step(norm.forward_t(&x, false))?;
        Ok(scene.step(x + residual)?.relu()?)
    };
    check(block, 10, 0., 6);
}

#[test]
fn a_residual_block_is_one_launch() -> Result<()> {
    let device = device(true);
    let ones = |dims: &[usize]| {
        (Tensor::ones(dims, DType::F16, &Device::Cpu)).and_then(|ones| ones.to_device(&device))
    };
    let (x, filters, bias) = (
        ones(&[2, 64, 6, 6])?,
        ones(&[64, 64, 1, 1])?,
        ones(&[64, 1, 1])?,
    );
    let before = crate::launches(&device);
    let y = (x.conv2d(&filters, 0, 1, 1, 1)?.broadcast_add(&bias)? + &x)?.relu()?;
    assert_eq!(crate::launches(&device) - before, 1);
    assert!(values(&y)?.iter().all(|y| (y - 66.).abs() < 0.1));
    Ok(())
}

#[test]
fn a_group_norm_of_large_planes() {
    let norm = |scene: &mut Scene| {
        let (rows, columns) = scene.pick(&[(72, 64), (67, 63)]);
        let x = scene.input(&[1, 4, rows, columns])?;
        let (gain, bias) = (scene.input(&[4])?, scene.input(&[4])?);
        scene.begin();
        let normed = GroupNorm::new(gain, bias, 4, 2, 1e-5)?.forward(&x);
        Ok(scene.step(normed)?.silu()?)
    };
    // The parts' moments, the rows', and two expressions, until a generated kernel does both.
    check(norm, 4, 1e-5, 1);
}

#[test]
fn a_group_norm_far_from_zero_loses_no_digits() -> Result<()> {
    let norm = |device: &Device, dtype| {
        let x = (0..40_000).map(|at| 4096. + (at * at % 17) as f32 / 16. + (at / 9000) as f32);
        let x = Tensor::from_iter(x, device)?.reshape((1, 2, 20_000))?;
        let ones = Tensor::ones(2, dtype, device)?;
        let norm = GroupNorm::new(ones.clone(), ones, 2, 1, 1e-5)?;
        values(&norm.forward(&x.to_dtype(dtype)?)?)
    };
    let (got, exact) = (
        norm(&device(true), DType::F32)?,
        norm(&Device::Cpu, DType::F64)?,
    );
    // The mean is rounded to a step of 2^-11. A sum of squares would be off by about 1.
    crate::agree(&got, &exact, 1e-3)
}
