//! Inputs on which other GPU backends went wrong, with results worked out without Candle.

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use test_support::judge::{elements, unless_both_refuse};
use test_support::*;

fn counting(dims: (usize, usize), device: &Device) -> candle_core::Result<Tensor> {
    Tensor::arange(0f32, (dims.0 * dims.1) as f32, device)?.reshape(dims)
}

fn ids<const N: usize>(ids: [u32; N]) -> candle_core::Result<Tensor> {
    Tensor::new(&ids, gpu())
}

#[test]
fn index_select_from_a_transposed_source() -> Result<()> {
    let got = counting((6, 4), gpu())?
        .t()?
        .index_select(&ids([3, 0])?, 0)?;
    let want = [[3., 7., 11., 15., 19., 23.], [0., 4., 8., 12., 16., 20.]];
    assert_eq!(got.to_vec2::<f32>()?, want);
    Ok(())
}

#[test]
fn index_select_of_more_columns_than_there_are() -> Result<()> {
    let got = Tensor::new(&[[1f32, 2.], [3., 4.]], gpu())?.index_select(&ids([1, 0, 1])?, 1)?;
    assert_eq!(got.to_vec2::<f32>()?, [[2., 1., 2.], [4., 3., 4.]]);
    Ok(())
}

#[test]
fn index_select_of_i64_by_u32() -> Result<()> {
    let x = Tensor::arange(1i64, 11, gpu())?.reshape((5, 2))?;
    let got = x.index_select(&ids([0, 4, 2])?, 0)?;
    assert_eq!(got.to_vec2::<i64>()?, [[1, 2], [9, 10], [5, 6]]);
    Ok(())
}

#[test]
fn gather_from_a_transposed_source() -> Result<()> {
    let last_column = |device: &Device| {
        let ids = Tensor::from_vec(vec![5u32; 24], (4, 6), device)?;
        counting((6, 4), device)?.t()?.gather(&ids, 1)
    };
    let got = last_column(gpu())?;
    assert_eq!(
        got.to_vec2::<f32>()?,
        [[20.; 6], [21.; 6], [22.; 6], [23.; 6]]
    );
    Ok(())
}

#[test]
fn elu_of_a_transposed_tensor() -> Result<()> {
    let got = Tensor::new(&[[-1f32, 0.], [-2., 3.]], gpu())?
        .t()?
        .elu(2.)?;
    let got: Vec<_> = elements::<f32>(&got)?
        .iter()
        .map(|v| (v * 1e4).round())
        .collect();
    assert_eq!(got, [-12642., -17293., 0., 30000.]);
    Ok(())
}

#[test]
fn offsets_count_elements_in_every_type() -> Result<()> {
    for dtype in DTYPES {
        let x = Tensor::arange(0f32, 8., gpu())?
            .to_dtype(dtype)?
            .narrow(0, 2, 3)?;
        assert_eq!(elements::<f32>(&x.add(&x)?)?, [4., 6., 8.], "{dtype:?}");
        if dtype.is_float() {
            assert_eq!(elements::<f32>(&x.neg()?)?, [-2., -3., -4.], "{dtype:?}");
        }
    }
    Ok(())
}

#[test]
fn f8_round_trip() -> Result<()> {
    let x = Tensor::new(&[1f32, 2., 448.], gpu())?.to_dtype(DType::F8E4M3)?;
    assert_eq!(x.to_dtype(DType::F32)?.to_vec1::<f32>()?, [1., 2., 448.]);
    Ok(())
}

#[test]
fn padded_conv1d() -> Result<()> {
    let filters = Tensor::ones((1, 1, 3), DType::F32, gpu())?;
    let got = Tensor::new(&[[[1f32, 2., 3.]]], gpu())?.conv1d(&filters, 1, 1, 1, 1)?;
    assert_eq!(got.to_vec3::<f32>()?, [[[3., 6., 5.]]]);
    Ok(())
}

#[test]
fn sums_of_rows_around_both_wave_sizes() -> Result<()> {
    for n in [31, 32, 33, 63, 64, 65, 4096] {
        let want = [0, 1, 2].map(|row| (row * n * n + n * (n - 1) / 2) as f64);
        let x = counting((3, n), gpu())?.to_dtype(DType::F64)?;
        assert_eq!(x.sum(1)?.to_vec1::<f64>()?, want, "rows of {n}");
        let ones = Tensor::ones((3, n), DType::F32, gpu())?;
        assert_eq!(ones.sum(1)?.to_vec1::<f32>()?, [n as f32; 3], "rows of {n}");
    }
    Ok(())
}

#[test]
fn data_survives_rounds_of_reuse_on_two_threads() {
    let rounds = |first: u32| -> Result<()> {
        for round in first..first + 300 {
            let values: Vec<u32> = (round..round + 1 + round * 7 % 1000).collect();
            assert_eq!(Tensor::new(&values[..], gpu())?.to_vec1::<u32>()?, values);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        for first in [0, 1000] {
            scope.spawn(move || rounds(first).unwrap());
        }
    });
}

#[test]
fn tensors_move_between_two_handles() -> Result<()> {
    let moved = Tensor::arange(0u32, 262_144, gpu())?.to_device(&own_gpu())?;
    assert!(moved.to_vec1::<u32>()?.into_iter().eq(0..262_144));
    Ok(())
}

#[test]
fn a_batch_of_half_products_twice() -> Result<()> {
    for dtype in [DType::F16, DType::BF16] {
        let x = Tensor::ones((6, 16, 256), dtype, gpu())?;
        for factor in [1., 2.] {
            let product = (&x * factor)?.matmul(&x.t()?)?.to_dtype(DType::F64)?;
            assert_eq!(
                product.flatten_all()?.to_vec1::<f64>()?,
                [256. * factor; 6 * 16 * 16]
            );
        }
    }
    Ok(())
}

#[test]
#[should_panic(expected = "none of 30 draws ran")]
fn a_variant_that_never_runs_does_not_pass() {
    let fail = || Err::<(), _>(candle_core::Error::msg("refused"));
    for_all(&[()], 1, |_, ()| unless_both_refuse(fail(), fail));
}
