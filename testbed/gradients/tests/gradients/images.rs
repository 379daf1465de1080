//! Convolutions, pooling, upsampling and batch norm.

use crate::check::{near, uniform, Check, Input};
use candle::{DType, Device, ModuleT, Result, Tensor};
use candle_nn::BatchNorm;
use test_support::{for_all, gpu, pairs, FLOATS};

#[derive(Clone, Copy, Debug)]
enum Channels {
    Few,
    Depthwise,
    Grouped,
    /// Enough for a tile of the weights' gradient, and then for several of each size.
    Many,
    Most,
}

#[test]
fn convolutions() {
    use Channels::*;
    let forms = pairs(&[Few, Depthwise, Grouped, Many, Most], &[1, 2]);
    for_all(
        &pairs(&forms, &FLOATS),
        1,
        |case, ((channels, rank), dtype)| {
            let (groups, inputs, outputs) = match channels {
                Few => (1, case.between(1, 3), case.between(1, 3)),
                Depthwise => (case.between(2, 5), 1, case.between(1, 2)),
                Grouped => (2, case.between(8, 12), case.between(12, 20)),
                Many => (1, case.between(8, 20), case.between(30, 64)),
                Most => (1, case.between(30, 50), case.pick(&[65, 128, 130])),
            };
            let [stride, dilation, padding] =
                [[1, 3], [1, 2], [0, 2]].map(|[a, b]| case.between(a, b));
            let is_transposed = case.one_in(3) && (groups == 1 || rank == 1);
            let extra = case.between(0, stride - 1);
            let mut image = vec![case.between(1, 3), inputs * groups];
            let mut kernel = match is_transposed {
                true => vec![inputs * groups, outputs],
                false => vec![outputs * groups, inputs],
            };
            for _ in 0..rank {
                let (taps, most) = if outputs < 8 { (5, 20) } else { (3, 3) };
                let taps = case.between(1, taps);
                let least = if is_transposed {
                    2 * padding
                } else {
                    (taps - 1) * dilation
                };
                image.push(least + case.between(1, most));
                kernel.push(taps);
            }
            case.note(format!(
                "{:?}",
                (stride, dilation, padding, is_transposed, extra)
            ));
            let forward = |x: &[Tensor]| match (rank, is_transposed) {
                (1, false) => x[0].conv1d(&x[1], padding, stride, dilation, groups),
                (1, true) => x[0].conv_transpose1d(&x[1], padding, extra, stride, dilation, groups),
                (_, false) => x[0].conv2d(&x[1], padding, stride, dilation, groups),
                (_, true) => x[0].conv_transpose2d(&x[1], padding, extra, stride, dilation),
            };
            let inputs = vec![
                Input::any(case, dtype, &image)?,
                Input::any(case, dtype, &kernel)?,
            ];
            Check::new(dtype, inputs, &forward).run(case)
        },
    );
}

#[test]
fn a_kernels_gradient_over_many_pixels() {
    for_all(
        &pairs(&[1, 8], &FLOATS[..3]),
        1,
        |case, (channels, dtype)| {
            let image = Input::dense(case, dtype, &[2, channels, 19, 23])?;
            let kernel = Input::dense(case, dtype, &[4, channels, 3, 3])?;
            Check::new(dtype, vec![image, kernel], &|x| {
                x[0].conv2d(&x[1], 1, 1, 1, 1)
            })
            .run(case)
        },
    );
}

#[test]
fn pooling_with_windows_that_tile_overlap_or_leave_gaps() {
    for_all(
        &pairs(&["max", "average"], &FLOATS),
        4,
        |case, (kind, dtype)| {
            let [size, stride] = [0; 2].map(|_| (case.between(1, 3), case.between(1, 3)));
            let dims = [
                2,
                3,
                size.0 + case.between(0, 7),
                size.1 + case.between(0, 7),
            ];
            // After a ReLU many elements of a window are equal.
            let forward = |x: &[Tensor]| match kind {
                "max" => x[0].relu()?.max_pool2d_with_stride(size, stride),
                _ => x[0].avg_pool2d_with_stride(size, stride),
            };
            let inputs = vec![Input::any(case, dtype, &dims)?];
            Check::new(dtype, inputs, &forward).run(case)
        },
    );
}

#[test]
fn the_first_of_a_windows_largest_gets_its_gradient() -> anyhow::Result<()> {
    for device in [gpu(), &Device::Cpu] {
        let x = candle::Var::new(&[[[[1f32, 5., 5., 0.], [5., 0., 5., 5.]]]], device)?;
        let store = x.max_pool2d_with_stride(2, 1)?.sum_all()?.backward()?;
        let got = store
            .get(&x)
            .map(|grad| grad.flatten_all()?.to_vec1::<f32>());
        assert_eq!(got.transpose()?, Some(vec![0., 2., 1., 0., 0., 0., 0., 0.]));
    }
    Ok(())
}

#[test]
fn upsampling() {
    for_all(&pairs(&[1, 2], &FLOATS), 1, |case, (rank, dtype)| {
        let (dims, factor) = (
            [2, 3, case.between(1, 6), case.between(1, 6)],
            case.between(1, 3),
        );
        let forward = |x: &[Tensor]| match rank {
            1 => x[0].upsample_nearest1d(factor * dims[2]),
            _ => x[0].upsample_nearest2d(factor * dims[2], factor * dims[3]),
        };
        let inputs = vec![Input::any(case, dtype, &dims[..2 + rank])?];
        Check::new(dtype, inputs, &forward).run(case)
    });
}

fn batch_norm(x: &[Tensor]) -> Result<BatchNorm> {
    let channels = x[0].dim(1)?;
    let [mean, variance] = [0.5, 2.]
        .map(|value| Tensor::ones(channels, x[0].dtype(), x[0].device())?.affine(value, 0.));
    match x {
        [_, weight, bias] => BatchNorm::new(
            channels,
            mean?,
            variance?,
            weight.clone(),
            bias.clone(),
            0.25,
        ),
        _ => BatchNorm::new_no_bias(channels, mean?, variance?, 0.25),
    }
}

#[test]
fn batch_norms() {
    let shapes: [&[usize]; 5] = [
        &[9, 3],
        &[3, 2, 49],
        &[2, 5, 4, 8],
        &[3, 2, 7000],
        &[5, 1, 14_001],
    ];
    let forms = pairs(&shapes, &[true, false]);
    for_all(
        &pairs(&forms, &FLOATS[..3]),
        1,
        |case, ((dims, trains), dtype)| {
            let mut inputs = vec![Input::dense(case, dtype, dims)?];
            for _ in 0..case.pick(&[0, 2, 2]) {
                inputs.push(Input::any(case, dtype, &dims[1..2])?);
            }
            Check::new(dtype, inputs, &|x| batch_norm(x)?.forward_t(&x[0], trains)).run(case)
        },
    );
}

#[test]
fn a_batch_norm_follows_the_moments_of_values_far_from_zero() {
    let shapes = [[4, 3, 25], [2, 2, 20_000]];
    for_all(&shapes, 1, |case, dims| {
        let x = uniform(case, &dims, [999., 1001.])?.to_dtype(DType::F32)?;
        let [got, want] = [x.to_device(gpu())?, x.to_dtype(DType::F64)?].map(|x| {
            let norm = batch_norm(std::slice::from_ref(&x))?;
            let result = norm.forward_t(&x, true)?;
            Ok::<_, candle::Error>([
                result,
                norm.running_mean().clone(),
                norm.running_var().clone(),
            ])
        });
        let (got, want) = (got?, want?);
        // The mean is rounded at the size of the values.
        near(&got[0], &want[0], 1., 1000.)?;
        (1..3).try_for_each(|at| near(&got[at], &want[at], 1., 1.))
    });
}
