//! `QMatMul`, by each of its methods.

use anyhow::{ensure, Result};
use candle_core::quantized::{GgmlDType, QMatMul};
use candle_core::{DType, Device, Module, Tensor};
use test_support::judge::{elements, equal, refused};
use test_support::weights::{Rounding, Weights, ACTIVATIONS, TYPES};
use test_support::*;

const MOST_ROWS_AS_BYTES: usize = 8;
/// Up to here the sizes decide whether small tiles serve, which take halves on every target.
const MOST_ROWS_IN_SMALL_TILES: usize = 64;
/// One number of rows for each method.
const METHODS: [usize; 5] = [1, 8, 9, 70, 768];

/// `from_qtensor` would make f32 tensors of the float types.
fn layer(weights: &Weights, device: &Device) -> Result<QMatMul> {
    Ok(QMatMul::QTensor(weights.on(device)?.into()))
}

/// `x` is on the CPU, and keeps its strides on the way to the GPU.
fn check(weights: &Weights, x: &Tensor, wide: &Tensor) -> Result<()> {
    // A device counts its own calls to rocBLAS.
    let device = own_gpu();
    let got = layer(weights, &device)?.forward(&x.to_device(&device)?)?;
    let (gpu, rows) = (device.as_rocm_device()?, wide.flatten_to(x.rank() - 2)?);
    let dims = [&x.dims()[..x.rank() - 1], &[weights.wide.dim(0)?]].concat();
    let holds = |rounding| {
        let expected = weights.product(&rows, rounding)?;
        expected
            .map(|matrix| matrix.reshape(&dims[..]))?
            .check(&got, x.dtype())
    };
    match rows.dim(0)? {
        ..=MOST_ROWS_AS_BYTES => holds(Rounding::FEW_ROWS),
        _ if gpu.counters().blas_calls > 0 => holds(Rounding::SLABS),
        ..=MOST_ROWS_IN_SMALL_TILES if holds(Rounding::HALF_TILES).is_ok() => Ok(()),
        _ => holds(Rounding::of_tiles(gpu.arch())),
    }
}

/// The rows are spread over up to three dimensions.
fn check_shape(
    case: &mut Case,
    (dtype, float): (GgmlDType, DType),
    rows: usize,
    (columns, depth): (usize, usize),
) -> Result<()> {
    let weights = case.weights(dtype, &[columns, depth])?;
    let mut dims = vec![rows, depth];
    for _ in 0..case.between(0, 2) {
        let divisors: Vec<_> = (1..=4).filter(|&n| dims[0].is_multiple_of(n)).collect();
        let batch = case.pick(&divisors);
        dims[0] /= batch;
        dims.insert(1, batch);
    }
    let x = case.activations(float, &dims)?;
    check(&weights, &x.cpu, &x.wide)
}

fn check_rows(case: &mut Case, types: (GgmlDType, DType), rows: usize) -> Result<()> {
    let shape = case.product_shape(types.0, 30_000, rows);
    check_shape(case, types, rows, shape)
}

#[test]
fn one_to_eight_rows() {
    let variants = pairs(&TYPES, &[1, 2, 3, 4, 5, 6, 7, 8]);
    for_all(&variants, 1, |case, (dtype, rows)| {
        let float = case.pick(&ACTIVATIONS);
        check_rows(case, (dtype, float), rows)
    });
}

#[test]
fn short_tiles() {
    for_all(&pairs(&TYPES, &ACTIVATIONS), 1, |case, types| {
        let rows = case.pick(&[9, 12, 16, 31, 32, 33, 64]);
        check_rows(case, types, rows)
    });
}

#[test]
fn tall_tiles() {
    for_all(&pairs(&TYPES, &ACTIVATIONS), 1, |case, types| {
        let rows = case.pick(&[65, 72, 127, 128, 129]);
        check_rows(case, types, rows)
    });
}

/// In slabs through rocBLAS, on the targets where the table says so.
#[test]
fn hundreds_of_rows() {
    for_all(&TYPES, 1, |case, dtype| {
        let (float, rows) = (case.pick(&ACTIVATIONS), case.pick(&[192, 257, 768, 777]));
        check_rows(case, (dtype, float), rows)
    });
}

/// Each target takes one kind by default, and a tuning can choose the other.
#[test]
fn tiles_of_halves_and_of_bytes() {
    let kinds = [(false, Rounding::HALF_TILES), (true, Rounding::INT8_TILES)];
    let variants = pairs(&pairs(&TYPES[3..], &kinds), &[0, 1]);
    for_all(
        &variants,
        1,
        |case, ((dtype, (is_int8, rounding)), tile)| {
            let device = own_gpu();
            device.as_rocm_device()?.backend().adjust_tuning(|tuning| {
                (tuning.matmul.int8_tiles, tuning.forced.tile) = (is_int8, Some(tile));
                tuning.matmul.max_small_quantized_m = MOST_ROWS_AS_BYTES;
            })?;
            let (float, rows) = (case.pick(&ACTIVATIONS), case.pick(&[9, 33, 65]));
            let depth = 256 + dtype.block_size() * case.between(0, 3);
            let columns = case.between(1, 40);
            let weights = case.weights(dtype, &[columns, depth])?;
            let x = case.activations(float, &[rows, depth])?;
            let got = layer(&weights, &device)?.forward(&x.cpu.to_device(&device)?)?;
            weights.product(&x.wide, rounding)?.check(&got, float)
        },
    );
}

/// Several tiles each way, with a depth that they share out.
#[test]
fn wide_and_deep() {
    for_all(&TYPES[3..], 1, |case, dtype| {
        let (float, rows) = (case.pick(&ACTIVATIONS), case.pick(&[2, 33]));
        let depth = 256 + dtype.block_size() * case.between(1, 2);
        let columns = case.pick(&[129, 136]);
        check_shape(case, (dtype, float), rows, (columns, depth))
    });
}

/// A block that rounds a row to f16 holds 8,192 of its elements at a time.
#[test]
fn rows_that_are_rounded_in_several_parts() {
    let variants = pairs(&[9, 65], &[8192, 8224, 16_416]);
    for_all(&variants, 1, |case, (rows, depth)| {
        let float = case.pick(&ACTIVATIONS);
        check_shape(case, (GgmlDType::Q4_0, float), rows, (3, depth))
    });
}

/// Too deep for one block, and too narrow to fill the GPU with blocks of their own columns.
#[test]
fn narrow_and_deeper() {
    for_all(&TYPES[3..], 1, |case, dtype| {
        let (float, rows) = (case.pick(&ACTIVATIONS), case.pick(&[9, 33]));
        check_shape(case, (dtype, float), rows, (3, 4096 + dtype.block_size()))
    });
}

/// From 256 units on, a whole wave of 64 shares a line of weights.
#[test]
fn a_few_long_rows() {
    for_all(&pairs(&TYPES[3..], &[1, 3]), 1, |case, (dtype, rows)| {
        let float = case.pick(&ACTIVATIONS);
        check_shape(
            case,
            (dtype, float),
            rows,
            (11, 16_384 + dtype.block_size()),
        )
    });
}

/// Even shared out over the whole GPU, the depth leaves each thread several blocks.
#[test]
fn a_very_long_depth() {
    for_all(&[1, 9], 1, |case, rows| {
        let dtype = case.pick(&TYPES[9..]);
        check_shape(case, (dtype, DType::F32), rows, (2, 1 << 17))
    });
}

#[cfg(feature = "rocm-large-tests")]
#[test]
fn the_sizes_of_real_models() {
    let variants = pairs(&TYPES, &[1, 4, 8, 40, 150, 520]);
    for_all(&variants, 1, |case, (dtype, rows)| {
        let shape = case.pick(&[(4096, 1024), (1024, 4096), (520, 11_008), (16_387, 512)]);
        let float = case.pick(&ACTIVATIONS);
        check_shape(case, (dtype, float), rows, shape)
    });
}

/// Rows of f32 activations may lie far outside f16's range, and far from each other.
#[test]
fn huge_and_tiny_rows() {
    let variants = pairs(&[GgmlDType::Q4_0, GgmlDType::Q6K], &METHODS);
    for_all(&variants, 1, |case, (dtype, rows)| {
        let weights = case.weights(dtype, &[5, 256])?;
        let sizes = (0..rows).map(|row| [1e34f32, 1e-25, 0., 1e6, 1e25][row % 5]);
        let sizes = Tensor::from_iter(sizes, &Device::Cpu)?.unsqueeze(1)?;
        let x = case.values(DType::F32, rows * 256, Values::Plain)?;
        let x = x.reshape((rows, 256))?.broadcast_mul(&sizes)?;
        check(&weights, &x, &x.to_dtype(DType::F64)?)
    });
}

#[test]
fn a_nan_or_an_infinity_spoils_its_own_row_only() {
    let types = pairs(&[GgmlDType::Q8_0, GgmlDType::Q4K], &METHODS);
    let variants = pairs(&types, &[f32::NAN, f32::INFINITY]);
    for_all(&variants, 1, |case, ((dtype, rows), bad)| {
        let layer = layer(&case.weights(dtype, &[3, 256])?, gpu())?;
        let (mut x, at) = (vec![1.; rows * 256], case.between(0, rows * 256 - 1));
        x[at] = bad;
        let got = layer.forward(&Tensor::from_vec(x, (rows, 256), gpu())?)?;
        for (i, y) in elements::<f32>(&got)?.into_iter().enumerate() {
            ensure!(y.is_finite() == (i / 3 != at / 256), "element {i} is {y}");
        }
        Ok(())
    });
}

/// A batch of requests gives each the tokens that it would get alone.
#[test]
fn a_row_among_few_has_the_bits_that_it_has_alone() {
    for_all(&TYPES[3..], 1, |case, dtype| {
        let (columns, depth) = case.columns_and_depth(dtype, 20_000);
        let layer = layer(&case.weights(dtype, &[columns, depth])?, gpu())?;
        let rows = case.between(2, MOST_ROWS_AS_BYTES);
        let x = case.operand(DType::F32, &[rows, depth], Values::Plain)?.gpu;
        let row = case.between(0, rows - 1);
        let alone = layer.forward(&x.narrow(0, row, 1)?)?;
        equal(&layer.forward(&x)?.narrow(0, row, 1)?, DType::F32, &alone)
    });
}

#[test]
fn empty_products() {
    let shapes = [(0, 3, 256), (2, 0, 256), (2, 3, 0), (20, 3, 0)];
    for_all(&pairs(&TYPES, &shapes), 1, |case, (dtype, (m, n, k))| {
        let layer = layer(&case.weights(dtype, &[n, k])?, gpu())?;
        let got = layer.forward(&Tensor::ones((m, k), DType::F32, gpu())?)?;
        let zeros = Tensor::zeros((m, n), DType::F32, &Device::Cpu)?;
        equal(&got, DType::F32, &zeros)
    });
}

#[test]
fn operands_that_do_not_fit_are_refused() {
    for_all(&[GgmlDType::Q4K, GgmlDType::F16], 1, |case, dtype| {
        let weights = case.weights(dtype, &[3, 256])?;
        let (on_gpu, on_cpu) = (layer(&weights, gpu())?, layer(&weights, &Device::Cpu)?);
        let x = Tensor::ones((2, 256), DType::F32, gpu())?;
        refused(on_gpu.forward(&x.get(0)?), "does not fit weights")?;
        refused(
            on_gpu.forward(&x.reshape((1, 512))?),
            "does not fit weights",
        )?;
        refused(on_gpu.forward(&x.to_dtype(DType::U32)?), "u32")?;
        refused(on_gpu.forward(&x.to_dtype(DType::F64)?), "f64")?;
        refused(
            on_gpu.forward(&x.to_device(&Device::Cpu)?),
            "the input on the CPU",
        )?;
        refused(on_cpu.forward(&x), "the weights are not")?;
        refused(
            layer(&case.weights(dtype, &[2, 3, 256])?, gpu())?.forward(&x),
            "unexpected rank",
        )
    });
}

/// In f16 these weights are subnormal, which gfx90a's matrix cores take for zero.
#[test]
fn small_weights_do_not_vanish() -> Result<()> {
    let weights = Tensor::full(3e-5f32, (16, 32), &Device::Cpu)?;
    let weights = candle_core::quantized::QTensor::quantize_onto(&weights, GgmlDType::Q8_0, gpu())?;
    let layer = QMatMul::QTensor(weights.into());
    for rows in [1, 16, 200] {
        let sums = layer.forward(&Tensor::ones((rows, 32), DType::F32, gpu())?)?;
        let sums = sums.flatten_all()?.to_vec1::<f32>()?;
        ensure!(
            sums.iter().all(|sum| (sum - 0.00097).abs() < 2e-6),
            "{rows} rows: {}",
            sums[0]
        );
    }
    Ok(())
}
