//! Products must not read their result's memory, or their scratch, before they write it.

use crate::in_child;
use anyhow::{ensure, Result};
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Device, Module, Tensor};

/// Runs `product` when all the memory that it can get holds NaN, and shows that it got no other.
/// The allocator serves the whole process, so this needs one of its own.
fn in_freed_nan(
    device: &Device,
    product: impl Fn() -> candle_core::Result<Tensor>,
) -> Result<Tensor> {
    let gpu = device.as_rocm_device()?;
    let nan_in_every_type = Tensor::new(u32::MAX, device)?;
    device.synchronize()?;
    gpu.release_cached_memory()?;
    gpu.set_exact_allocation(false);
    // Whole segments, of the pool for small blocks and of that for large ones.
    let filled = [1, 1, 1, 1, 2, 4, 8].map(|mebibytes| {
        nan_in_every_type
            .broadcast_as(mebibytes << 18)?
            .force_contiguous()
    });
    device.synchronize()?;
    let before = gpu.memory_use();
    ensure!(
        before.live == before.reserved,
        "some of the cache is not filled: {before:?}"
    );
    for block in filled {
        block?;
    }
    gpu.reset_peak_memory();
    let result = product()?.to_device(&Device::Cpu)?;
    ensure!(
        gpu.memory_use().peak == before.reserved,
        "the product took new memory"
    );
    gpu.set_exact_allocation(true);
    Ok(result)
}

fn with_exact_allocator(body: impl FnOnce(&Device) -> Result<()>) {
    let exact = ("CANDLE_ROCM_ALLOCATOR", "exact");
    in_child(&[exact], 0, "", || body(&Device::new_rocm(0)?));
}

/// From -1 to 1, so that sums of up to 256 products are exact in bf16.
fn units(dims: &[usize]) -> Result<Tensor> {
    let values = (0..dims.iter().product::<usize>()).map(|i| (i * i / 5 % 3) as f32 - 1.);
    Ok(Tensor::from_iter(values, &Device::Cpu)?.reshape(dims)?)
}

fn assert_rounds_to(got: &Tensor, want: &Tensor) -> Result<()> {
    let whole = |x: &Tensor| {
        x.to_dtype(DType::F32)?
            .round()?
            .flatten_all()?
            .to_vec1::<f32>()
    };
    ensure!(whole(got)? == whole(want)?, "{got} is not {want}");
    Ok(())
}

#[test]
fn nan_left_in_freed_memory_does_not_reach_the_product() {
    with_exact_allocator(|device| {
        for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
            // Twice, because one rocBLAS release failed on the second call.
            for rows in [2, 16, 16] {
                let (a, b) = (units(&[6, rows, 256])?, units(&[6, 256, 16])?);
                let on_gpu = |x: &Tensor| x.to_dtype(dtype)?.to_device(device);
                let (left, right) = (on_gpu(&a)?, on_gpu(&b)?);
                assert_rounds_to(
                    &in_freed_nan(device, || left.matmul(&right))?,
                    &a.matmul(&b)?,
                )?;
            }
        }
        Ok(())
    });
}

#[test]
fn nor_does_it_reach_a_quantized_product() {
    with_exact_allocator(|device| {
        let weights = units(&[4, 288])?;
        let layer =
            QMatMul::from_qtensor(QTensor::quantize_onto(&weights, GgmlDType::Q8_0, device)?)?;
        for rows in [1, 8, 2048] {
            let x = units(&[rows, 288])?;
            let on_gpu = x.to_device(device)?;
            let got = in_freed_nan(device, || layer.forward(&on_gpu))?;
            assert_rounds_to(&got, &x.matmul(&weights.t()?)?)?;
        }
        Ok(())
    });
}
