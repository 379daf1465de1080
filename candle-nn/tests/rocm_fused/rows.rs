//! Softmax, the norms and sigmoid.

use anyhow::Result;
use candle::{DType, Device, Tensor, D};
use candle_nn::ops;
use test_support::judge::{close, elements, map, refused, total, zip};
use test_support::*;

/// Around both wave sizes, then one for each way of spreading a row over threads, then any.
#[rustfmt::skip]
const WIDTHS: [Option<usize>; 16] = [
    Some(1), Some(31), Some(32), Some(33), Some(63), Some(64), Some(65), Some(384), Some(1025),
    Some(4096), Some(8200), Some(40_001), None, None, None, None,
];

fn draw_rows(case: &mut Case, dtype: DType, width: Option<usize>, kind: Values) -> Result<Operand> {
    let width = width.unwrap_or_else(|| case.size(5000));
    let rank = case.between(0, 2);
    let mut dims = case.sizes(rank, (8000 / width).clamp(2, 70));
    dims.push(width);
    match case.one_in(5) {
        true => case.operand(dtype, &dims, kind),
        false => case.dense_operand(dtype, &dims, kind),
    }
}

/// The CPU refuses strided rows, and so the GPU may.
fn unless_strided(got: candle::Result<Tensor>, x: &Operand) -> Result<Option<Tensor>> {
    match got {
        Err(_) if !x.gpu.is_contiguous() => Ok(None),
        got => Ok(Some(got?)),
    }
}

/// Applies `f` to each row, in f64.
fn by_rows(x: &Tensor, f: impl Fn(&[f64]) -> Vec<f64>) -> Result<Tensor> {
    let values = elements(x)?.chunks(x.dim(D::Minus1)?).flat_map(f).collect();
    Ok(Tensor::from_vec(values, x.shape(), &Device::Cpu)?)
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let values: Vec<_> = values.collect();
    total(&values) / values.len() as f64
}

fn check_softmax(got: &Tensor, dtype: DType, x: &Tensor) -> Result<()> {
    let shifted = by_rows(x, |row| {
        let max = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        row.iter().map(|x| x - max).collect()
    })?;
    let want = by_rows(&shifted, |row| {
        let sum = total(&row.iter().map(|x| x.exp()).collect::<Vec<_>>());
        row.iter().map(|x| x.exp() / sum).collect()
    })?;
    // Rounding the exponent scales the result.
    let largest = by_rows(x, |row| {
        let finite = row.iter().filter(|x| x.is_finite());
        vec![finite.fold(0., |most, x| x.max(most)); row.len()]
    })?;
    let exponents = zip(&shifted, &largest, |x: f64, max| 2. + x.abs() + max)?;
    close(got, dtype, &want, &want.mul(&exponents)?)
}

#[test]
fn softmax() {
    for_all(&pairs(&FLOATS, &WIDTHS), 1, |case, (dtype, width)| {
        let kind = case.pick(&[Values::Plain, Values::Plain, Values::Plain, Values::Wild]);
        let x = draw_rows(case, dtype, width, kind)?;
        let got = unless_strided(ops::softmax_last_dim(&x.gpu), &x)?;
        got.map_or(Ok(()), |got| check_softmax(&got, dtype, &x.wide))
    });
}

/// With 17 rows of an odd width, one starts at each place in a 16-byte packet.
#[test]
fn softmax_of_rows_at_every_alignment() {
    for_all(
        &pairs(&FLOATS, &[67, 131, 263]),
        1,
        |case, (dtype, width)| {
            let x = case.dense_operand(dtype, &[17, width], Values::Plain)?;
            check_softmax(
                &ops::softmax_last_dim(&x.gpu.force_contiguous()?)?,
                dtype,
                &x.wide,
            )
        },
    );
}

#[test]
fn softmax_of_masked_rows() {
    for_all(
        &pairs(&FLOATS, &[5, 300, 9000]),
        1,
        |case, (dtype, width)| {
            // All but the end is masked, so whole threads see nothing else. So is one whole row.
            let scores = elements::<f64>(&case.values(dtype, 3 * width, Values::Plain)?)?;
            let masked = scores.into_iter().enumerate().map(|(i, score)| {
                if i % width + 2 * (i / width) < width {
                    f64::NEG_INFINITY
                } else {
                    score
                }
            });
            let view = case.dense_view(&[3, width]);
            let padding = std::iter::repeat_n(0., view.flat_len() - 3 * width);
            let flat = Tensor::from_iter(padding.chain(masked), &Device::Cpu)?.to_dtype(dtype)?;
            let x = case.place(&view, &flat)?;
            check_softmax(&ops::softmax_last_dim(&x.gpu)?, dtype, &x.wide)
        },
    );
}

#[test]
fn rms_norm() {
    for_all(&pairs(&FLOATS, &WIDTHS), 1, |case, (dtype, width)| {
        let x = draw_rows(case, dtype, width, Values::Plain)?;
        let gain = case.dense_operand(dtype, &[x.wide.dim(D::Minus1)?], Values::Plain)?;
        let eps = case.pick(&[1e-5, 0.5]);
        let got = ops::rms_norm(&x.gpu, &gain.gpu, eps);
        let Some(got) = unless_strided(got, &x)? else {
            return Ok(());
        };
        let normed = by_rows(&x.wide, |row| {
            let size = (mean(row.iter().map(|x| x * x)) + f64::from(eps)).sqrt();
            row.iter().map(|x| x / size).collect()
        })?;
        let want = normed.broadcast_mul(&gain.wide)?;
        close(&got, dtype, &want, &want)
    });
}

#[test]
fn layer_norm() {
    for_all(&pairs(&FLOATS, &WIDTHS), 1, |case, (dtype, width)| {
        let x = draw_rows(case, dtype, width, Values::Plain)?;
        let width = [x.wide.dim(D::Minus1)?];
        let gain = case.dense_operand(dtype, &width, Values::Plain)?;
        let bias = case.dense_operand(dtype, &width, Values::Plain)?;
        let eps = case.pick(&[1e-5, 0.5]);
        let got = ops::layer_norm(&x.gpu, &gain.gpu, &bias.gpu, eps);
        let Some(got) = unless_strided(got, &x)? else {
            return Ok(());
        };
        let moments = |row: &[f64]| {
            let centre = mean(row.iter().copied());
            let variance = mean(row.iter().map(|x| (x - centre).powi(2)));
            (centre, (variance + f64::from(eps)).sqrt())
        };
        let normed = by_rows(&x.wide, |row| {
            let (centre, spread) = moments(row);
            row.iter().map(|x| (x - centre) / spread).collect()
        })?;
        let want = normed
            .broadcast_mul(&gain.wide)?
            .broadcast_add(&bias.wide)?;
        // The inputs, the gain and the bias are each at most 4.
        let terms = by_rows(&x.wide, |row| vec![16. / moments(row).1 + 4.; row.len()])?;
        close(&got, dtype, &want, &terms)
    });
}

#[test]
fn no_rows() {
    for_all(&FLOATS, 1, |_, dtype| {
        let (x, gain) = (
            Tensor::ones((0, 8), dtype, gpu())?,
            Tensor::ones(8, dtype, gpu())?,
        );
        assert_eq!(ops::softmax_last_dim(&x)?.dims(), [0, 8]);
        assert_eq!(ops::rms_norm(&x, &gain, 1e-5)?.dims(), [0, 8]);
        assert_eq!(ops::layer_norm(&x, &gain, &gain, 1e-5)?.dims(), [0, 8]);
        Ok(gpu().synchronize()?)
    });
}

#[test]
fn sigmoid() {
    for_all(&FLOATS, 5, |case, dtype| {
        let dims = case.dims(0);
        let x = case.operand(dtype, &dims, Values::Wild)?;
        let want = map(&x.wide, |x: f64| 1. / (1. + (-x).exp()))?;
        let terms = zip(&x.wide, &want, |x: f64, y| y * (1. - x.min(0.)))?;
        close(&ops::sigmoid(&x.gpu)?, dtype, &want, &terms)
    });
}

#[test]
fn integers_and_mixed_types_are_refused() {
    for_all(&INTEGERS, 1, |_, dtype| {
        let (x, gain) = (
            Tensor::ones((2, 8), dtype, gpu())?,
            Tensor::ones(8, dtype, gpu())?,
        );
        refused(ops::sigmoid(&x), "sigmoid does not take")?;
        refused(ops::softmax_last_dim(&x), "softmax does not take")?;
        refused(ops::rms_norm(&x, &gain, 1e-5), "rms-norm does not take")?;
        refused(
            ops::layer_norm(&x.to_dtype(DType::F32)?, &gain, &gain, 1e-5),
            "the dtypes do not match",
        )
    });
}
