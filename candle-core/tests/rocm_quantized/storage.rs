//! Blocks go to the device and come back unchanged, and become the CPU's floats there.

use anyhow::{ensure, Result};
use candle_core::quantized::GgmlDType::{self, *};
use candle_core::quantized::{ggml_file, QStorage, QTensor};
use candle_core::{DType, Device, Tensor};
use rand::Rng;
use test_support::judge::{close, refused, within};
use test_support::weights::{qtensor, Weights, ACTIVATIONS, TYPES};
use test_support::*;

const K_TYPES: [GgmlDType; 5] = [Q2K, Q3K, Q4K, Q5K, Q6K];

fn dims(case: &mut Case, dtype: GgmlDType, most: usize) -> Vec<usize> {
    let (rows, depth) = case.columns_and_depth(dtype, most);
    match case.between(1, 4) {
        1 => vec![rows * depth],
        2 => vec![2, rows.div_ceil(2), depth],
        _ => vec![rows, depth],
    }
}

fn same_blocks(got: &QTensor, want: &QTensor) -> Result<()> {
    ensure!(got.device().is_rocm(), "the blocks left the GPU");
    ensure!(
        (got.dtype(), got.shape()) == (want.dtype(), want.shape()),
        "got {got:?}, expected {want:?}"
    );
    ensure!(got.storage_size_in_bytes() == want.storage_size_in_bytes());
    ensure!(got.data()? == want.data()?, "the bytes differ");
    Ok(())
}

fn same_floats(got: &Tensor, dtype: DType, want: &Tensor, weights: &Weights) -> Result<()> {
    let noise = Tensor::new(weights.noise(), &Device::Cpu)?;
    within(got, dtype, want, &noise)
}

#[test]
fn blocks_come_back_as_they_went() {
    for_all(&TYPES, 2, |case, dtype| {
        let dims = dims(case, dtype, 20_000);
        let weights = case.weights(dtype, &dims)?;
        let on_cpu = weights.on(&Device::Cpu)?;
        same_blocks(&weights.on(gpu())?, &on_cpu)?;
        let raw = ggml_file::qtensor_from_ggml(dtype, &weights.bytes, dims, gpu())?;
        same_blocks(&raw, &on_cpu)
    });
}

/// Blocks move a mebibyte at a time.
#[test]
fn a_tensor_of_several_parts() {
    for_all(&[Q4_0, Q6K, F32], 1, |case, dtype| {
        let rows = (1 << 20) / dtype.type_size() * dtype.block_size() / 256 + case.between(2, 9);
        let weights = case.weights(dtype, &[rows, 256])?;
        let on_gpu = weights.on(gpu())?;
        ensure!(on_gpu.data()? == weights.bytes, "the bytes differ");
        let last = Tensor::arange(rows as u32 - 12, rows as u32, &Device::Cpu)?;
        let want = weights.wide.index_select(&last, 0)?;
        same_floats(&on_gpu.embedding(&last)?, DType::F32, &want, &weights)
    });
}

#[test]
fn quantize_gives_the_cpus_bytes() {
    for_all(&pairs(&TYPES, &ACTIVATIONS), 1, |case, (dtype, float)| {
        let dims = dims(case, dtype, 2048);
        let x = case.operand(float, &dims, Values::Plain)?;
        let want = QTensor::quantize(&x.wide, dtype)?;
        same_blocks(&QTensor::quantize(&x.gpu, dtype)?, &want)?;
        same_blocks(&QTensor::quantize_onto(&x.wide, dtype, gpu())?, &want)
    });
}

#[test]
fn quantize_with_an_imatrix_gives_the_cpus_bytes() {
    for_all(&K_TYPES, 1, |case, dtype| {
        let dims = [case.between(1, 3), 256 * case.between(1, 2)];
        let x = case.operand(DType::F32, &dims, Values::Plain)?;
        let importance: Vec<f32> = (0..dims[1]).map(|_| case.rng.random()).collect();
        let want = QTensor::quantize_imatrix(&x.wide, &importance, dtype)?;
        let plain = QTensor::quantize(&x.wide, dtype)?;
        ensure!(want.data()? != plain.data()?, "the imatrix changed nothing");
        let on_gpu = QTensor::quantize_imatrix(&x.gpu, &importance, dtype)?;
        same_blocks(&on_gpu, &want)?;
        let onto = QTensor::quantize_imatrix_onto(&x.wide, &importance, dtype, gpu())?;
        same_blocks(&onto, &want)
    });
}

#[test]
fn an_imatrix_for_another_type_is_refused() -> Result<()> {
    for device in [gpu(), &Device::Cpu] {
        let x = Tensor::ones((1, 256), DType::F32, device)?;
        for dtype in TYPES.into_iter().filter(|dtype| !K_TYPES.contains(dtype)) {
            refused(QTensor::quantize_imatrix(&x, &[1.; 256], dtype), "imatrix")?;
        }
    }
    Ok(())
}

#[test]
fn dequantize() {
    for_all(&TYPES, 3, |case, dtype| {
        let dims = dims(case, dtype, 20_000);
        let weights = case.weights(dtype, &dims)?;
        let (on_gpu, want) = (weights.on(gpu())?, &weights.wide);
        same_floats(&on_gpu.dequantize(gpu())?, DType::F32, want, &weights)?;
        same_floats(&on_gpu.dequantize_f16(gpu())?, DType::F16, want, &weights)
    });
}

#[test]
fn embedding() {
    let id_types = [DType::U8, DType::U32, DType::I64];
    for_all(&pairs(&TYPES, &id_types), 1, |case, (dtype, id_type)| {
        let (rows, width) = case.columns_and_depth(dtype, 20_000);
        let weights = case.weights(dtype, &[rows, width])?;
        let dims = [case.between(1, 3), case.size(10_000 / width)];
        let view = case.view(&dims);
        let ids = (0..view.flat_len()).map(|_| case.between(0, rows.min(256) - 1) as u32);
        let ids = Tensor::from_iter(ids, &Device::Cpu)?.to_dtype(id_type)?;
        let ids = case.place(&view, &ids)?;
        let want = weights.wide.index_select(&ids.wide.flatten_all()?, 0)?;
        let want = want.reshape((dims[0], dims[1], width))?;
        let got = weights.on(gpu())?.embedding(&ids.gpu)?;
        same_floats(&got, DType::F32, &want, &weights)
    });
}

#[test]
fn an_embedding_id_out_of_range_is_reported_once() {
    let device = own_gpu();
    for_all(&pairs(&TYPES, &[3, u32::MAX]), 1, |case, (dtype, bad)| {
        let weights = case.weights(dtype, &[3, 256])?;
        let table = weights.on(&device)?;
        table.embedding(&Tensor::new(&[0, bad, 2], &device)?)?;
        let error = device.synchronize().err().map(|error| error.to_string());
        let says = format!("quantized embedding on ROCm got the invalid index {bad}");
        ensure!(
            error.as_ref().is_some_and(|error| error.contains(&says)),
            "{error:?}"
        );
        let got = table.embedding(&Tensor::new(&[0u32, 1, 2], &device)?)?;
        same_floats(&got, DType::F32, &weights.wide, &weights)
    });
}

#[test]
fn empty_tensors() {
    for_all(&TYPES, 1, |case, dtype| {
        let empty = case.weights(dtype, &[0, 256])?.on(gpu())?;
        ensure!(empty.data()?.is_empty());
        ensure!(empty.dequantize(gpu())?.dims() == [0, 256]);
        let table = case.weights(dtype, &[2, 256])?.on(gpu())?;
        let no_ids = Tensor::zeros(0, DType::U32, gpu())?;
        ensure!(table.embedding(&no_ids)?.dims() == [0, 256]);
        Ok(())
    });
}

#[test]
fn data_that_does_not_fit_its_shape_is_refused() {
    for_all(&TYPES, 1, |case, dtype| {
        let bytes = case.weights(dtype, &[2, 256])?.bytes;
        let overflows = [1 << 60, 256];
        for dims in [&[3, 256][..], &[1, 256], &[2, 257], &[], &overflows] {
            refused(qtensor(dtype, &bytes, dims, gpu()), &format!("{dims:?}"))?;
        }
        refused(
            QStorage::from_data(bytes[1..].into(), gpu(), dtype),
            "are not whole",
        )?;
        let raw =
            |dims: [usize; 2]| ggml_file::qtensor_from_ggml(dtype, &bytes, dims.into(), gpu());
        refused(raw([3, 256]), "do not fit the shape")?;
        refused(raw(overflows), "do not fit the shape")
    });
}

/// Candle's quantized models convolve so: with `dequantize`, and then the float op.
#[test]
fn convolution_with_quantized_weights() {
    for_all(&TYPES, 1, |case, dtype| {
        let (filters, channels) = (case.between(1, 5), case.pick(&[256, 512]) / 16);
        let weights = case.weights(dtype, &[filters, channels * 16])?;
        let kernel = weights.on(gpu())?.dequantize(gpu())?;
        let x = case.dense_operand(DType::F32, &[1, channels, 5, 6], Values::Plain)?;
        let plane = |x: &Tensor, kernel: &Tensor| {
            x.conv2d(&kernel.reshape((filters, channels, 4, 4))?, 1, 1, 1, 1)
        };
        let line = |x: &Tensor, kernel: &Tensor| {
            let kernel = kernel.reshape((filters, channels, 16))?;
            x.flatten_from(2)?.conv1d(&kernel, 2, 2, 1, 1)
        };
        let convolutions: [&dyn Fn(&Tensor, &Tensor) -> _; 2] = [&plane, &line];
        convolutions.iter().try_for_each(|convolve| {
            let want = convolve(&x.wide, &weights.wide)?;
            let terms = convolve(&x.wide.abs()?, &weights.wide.abs()?)?;
            close(&convolve(&x.gpu, &kernel)?, DType::F32, &want, &terms)
        })
    });
}
