//! Pooling and upsampling.

use anyhow::Result;
use candle_core::{DType, Tensor};
use test_support::judge::{close, equal, map};
use test_support::*;

type Pair = (usize, usize);

fn image(case: &mut Case, dtype: DType, kind: Values) -> Result<(Operand, Pair)> {
    let (height, width) = (case.size(20), case.size(40));
    let dims = [case.between(1, 2), case.between(1, 3), height, width];
    Ok((case.operand(dtype, &dims, kind)?, (height, width)))
}

fn window_and_stride(case: &mut Case, (height, width): Pair) -> (Pair, Pair) {
    let window = (
        case.between(1, height.min(4)),
        case.between(1, width.min(4)),
    );
    let stride = (case.between(1, 3), case.between(1, 3));
    case.note(format!("window {window:?}, stride {stride:?}"));
    (window, stride)
}

#[test]
fn max_pool() {
    for_all(&DTYPES, 3, |case, dtype| {
        let (x, size) = image(case, dtype, Values::Extreme)?;
        let (window, stride) = window_and_stride(case, size);
        let pool = |x: &Tensor| x.max_pool2d_with_stride(window, stride);
        equal(&pool(&x.gpu)?, dtype, &pool(&x.wide)?)
    });
}

#[test]
fn avg_pool() {
    for_all(&ALL_FLOATS, 4, |case, dtype| {
        let (x, size) = image(case, dtype, Values::Plain)?;
        let (window, stride) = window_and_stride(case, size);
        let pool = |x: &Tensor| x.avg_pool2d_with_stride(window, stride);
        let (got, want) = (pool(&x.gpu)?, pool(&x.wide)?);
        close(&got, dtype, &want, &pool(&x.wide.abs()?)?)
    });
}

#[test]
fn avg_pool_of_integers_truncates_the_mean() {
    for_all(&INTEGERS, 1, |case, dtype| {
        let (x, size) = image(case, dtype, Values::Plain)?;
        let (window, stride) = window_and_stride(case, size);
        let means = x
            .wide
            .to_dtype(DType::F64)?
            .avg_pool2d_with_stride(window, stride)?;
        let area = (window.0 * window.1) as f64;
        let want = map(&means, |mean: f64| (mean * area).round() / area)?;
        equal(&x.gpu.avg_pool2d_with_stride(window, stride)?, dtype, &want)
    });
}

#[test]
fn nearest() {
    for_all(&DTYPES, 3, |case, dtype| {
        let (x, _) = image(case, dtype, Values::Extreme)?;
        let (height, width) = (case.size(50), case.size(130));
        case.note(format!("to {height} by {width}"));
        let planes = |x: &Tensor| x.upsample_nearest2d(height, width);
        equal(&planes(&x.gpu)?, dtype, &planes(&x.wide)?)?;
        let rows = |x: &Tensor| x.get(0)?.upsample_nearest1d(width);
        equal(&rows(&x.gpu)?, dtype, &rows(&x.wide)?)
    });
}

#[test]
fn bilinear() {
    let modes = pairs(&[false, true], &[false, true]);
    for_all(
        &pairs(&ALL_FLOATS, &modes),
        2,
        |case, (dtype, (align_corners, by_scale))| {
            let (x, size) = image(case, dtype, Values::Plain)?;
            let target = (case.size(30), case.size(70));
            let scale = (case.pick(&[1.3, 2., 2.5]), case.pick(&[1., 1.7, 3.]));
            case.note(format!("to {target:?}, or by {scale:?}"));
            let resize = |x: &Tensor| match by_scale {
                true => x.upsample_bilinear2d_with_scale(scale.0, scale.1, align_corners),
                false => x.upsample_bilinear2d(target.0, target.1, align_corners),
            };
            // A weight is the fraction of a coordinate, and multiplies values of up to 4.
            let want = resize(&x.wide)?;
            let terms = map(&want, |_| 4. * (size.0 + size.1) as f64)?;
            close(&resize(&x.gpu)?, dtype, &want, &terms)
        },
    );
}
