//! `indexed_moe_forward`. candle-nn's tests have the other two products with experts.

use anyhow::{ensure, Result};
use candle_core::quantized::{GgmlDType, QMatMul};
use candle_core::{DType, Device, Tensor};
use test_support::judge::{elements, refused};
use test_support::weights::{Weights, ACTIVATIONS, TYPES};
use test_support::*;

fn check(weights: &Weights, got: &Tensor, x: &Operand, ids: &Tensor) -> Result<()> {
    let ((batch, chosen), (_, columns, depth)) = (ids.dims2()?, weights.wide.dims3()?);
    let rows = x.wide.broadcast_as((batch, chosen, depth))?;
    let target = gpu().as_rocm_device()?.arch();
    let expected = weights.mixture(&rows.flatten_to(1)?.contiguous()?, &elements(ids)?, target)?;
    expected
        .map(|matrix| matrix.reshape((batch, chosen, columns)))?
        .check(got, x.gpu.dtype())
}

fn check_shape(case: &mut Case, dtype: GgmlDType, dims: [usize; 3], batch: usize) -> Result<()> {
    let weights = case.weights(dtype, &dims)?;
    let (float, chosen) = (case.pick(&ACTIVATIONS), case.between(1, 3));
    let inputs = case.pick(&[1, chosen]);
    let x = case.activations(float, &[batch, inputs, dims[2]])?;
    let view = case.view(&[batch, chosen]);
    let ids = case.expert_ids(dims[0], view.flat_len());
    let ids = case.place(&view, &Tensor::new(ids, &Device::Cpu)?)?;
    let got = weights.on(gpu())?.indexed_moe_forward(&x.gpu, &ids.gpu)?;
    check(&weights, &got, &x, &ids.wide)
}

/// Experts and tokens for a pass over the weights for each slot, and for short and tall tiles.
#[test]
fn each_row_meets_its_expert() {
    let variants = pairs(&TYPES, &[(5, 2), (4, 20), (2, 130)]);
    for_all(&variants, 1, |case, (dtype, (experts, batch))| {
        let (columns, depth) = case.product_shape(dtype, 300_000 / batch.max(20), 2 * batch);
        check_shape(case, dtype, [experts, columns, depth], batch)
    });
}

#[cfg(feature = "rocm-large-tests")]
#[test]
fn the_sizes_of_real_models() {
    let variants = pairs(&TYPES, &[(32, 1), (32, 300), (4, 700)]);
    for_all(&variants, 1, |case, (dtype, (experts, batch))| {
        check_shape(case, dtype, [experts, 4096 / experts + 8, 2048], batch)
    });
}

#[test]
fn experts_of_small_blocks_are_their_own_size_apart() {
    for_all(&[GgmlDType::Q8_0], 1, |case, dtype| {
        let weights = case.weights(dtype, &[4, 32, 256])?;
        let x = case.dense_operand(DType::F32, &[2, 1, 256], Values::Units)?;
        let ids = Tensor::new(&[[1u32, 3], [2, 0]], gpu())?;
        let got = weights.on(gpu())?.indexed_moe_forward(&x.gpu, &ids)?;
        check(&weights, &got, &x, &ids)
    });
}

/// `QMatMul` makes f32 tensors of the float types.
#[test]
fn through_qmatmul() {
    for_all(&[GgmlDType::Q5K, GgmlDType::F16], 1, |case, dtype| {
        let weights = case.weights(dtype, &[3, 5, 256])?;
        let x = case.activations(DType::F32, &[2, 2, 256])?;
        let ids = Tensor::new(&[[1u32, 2], [2, 0]], gpu())?;
        let layer = QMatMul::from_qtensor(weights.on(gpu())?)?;
        check(
            &weights,
            &layer.indexed_moe_forward(&x.gpu, &ids)?,
            &x,
            &ids,
        )
    });
}

#[test]
fn an_expert_out_of_range_is_reported_once() {
    let device = own_gpu();
    let types = [GgmlDType::Q4_0, GgmlDType::Q6K, GgmlDType::F16];
    let variants = pairs(&types, &pairs(&[2, 40], &[3, u32::MAX]));
    for_all(&variants, 1, |case, (dtype, (batch, bad))| {
        let weights = case.weights(dtype, &[3, 5, 256])?;
        let x = case.activations(DType::F32, &[batch, 1, 256])?;
        let (experts, input) = (weights.on(&device)?, x.cpu.to_device(&device)?);
        let mut ids = case.expert_ids(3, batch);
        let good = Tensor::from_slice(&ids, (batch, 1), &device)?;
        ids[case.between(0, batch - 1)] = bad;
        experts.indexed_moe_forward(&input, &Tensor::from_vec(ids, (batch, 1), &device)?)?;
        let error = device.synchronize().err().map(|error| error.to_string());
        let says = format!("moe (expert ids) on ROCm got the invalid index {bad}");
        ensure!(
            error.as_ref().is_some_and(|error| error.contains(&says)),
            "{error:?}"
        );
        let got = experts.indexed_moe_forward(&input, &good)?;
        check(&weights, &got, &x, &good)
    });
}

#[test]
fn operands_that_do_not_fit_are_refused() {
    for_all(&[GgmlDType::Q8_0, GgmlDType::F32], 1, |case, dtype| {
        let experts = case.weights(dtype, &[3, 5, 64])?.on(gpu())?;
        let input = |dims: [usize; 3]| Tensor::ones(&dims, DType::F32, gpu());
        let (x, ids) = (
            input([2, 1, 64])?,
            Tensor::zeros((2, 3), DType::U32, gpu())?,
        );
        ensure!(experts.indexed_moe_forward(&x, &ids)?.dims() == [2, 3, 5]);
        for (dims, cause) in [
            ([2, 1, 32], "weights"),
            ([2, 1, 96], "weights"),
            ([2, 2, 64], "ids of shape"),
            ([1, 1, 64], "ids of shape"),
        ] {
            refused(experts.indexed_moe_forward(&input(dims)?, &ids), cause)?;
        }
        refused(
            experts.indexed_moe_forward(&x, &ids.to_dtype(DType::U8)?),
            "ids must be u32",
        )?;
        refused(
            experts.indexed_moe_forward(&x, &ids.to_device(&Device::Cpu)?),
            "is on Cpu",
        )?;
        refused(
            experts.indexed_moe_forward(&x.to_device(&Device::Cpu)?, &ids),
            "is on Cpu",
        )?;
        let matrix = case.weights(dtype, &[5, 64])?.on(gpu())?;
        refused(matrix.indexed_moe_forward(&x, &ids), "three dimensions")
    });
}
