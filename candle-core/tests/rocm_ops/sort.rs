//! Sorting is stable, and puts NaN last in both directions.

use anyhow::Result;
use candle_core::{DType, Device, Tensor, WithDType, D};
use test_support::judge::{elements, equal};
use test_support::*;

fn order<T: WithDType>(x: &Tensor, ascending: bool) -> Result<Tensor> {
    let is_nan = |value: T| value.to_f64().is_nan();
    let mut ids = Vec::new();
    for row in elements::<T>(x)?.chunks(x.dim(D::Minus1)?.max(1)) {
        let mut places: Vec<u32> = (0..row.len() as u32).collect();
        places.sort_by(|&a, &b| {
            let (a, b) = (row[a as usize], row[b as usize]);
            match a.partial_cmp(&b) {
                Some(order) if ascending => order,
                Some(order) => order.reverse(),
                None => is_nan(a).cmp(&is_nan(b)),
            }
        });
        ids.append(&mut places);
    }
    Ok(Tensor::from_vec(ids, x.shape(), &Device::Cpu)?)
}

fn check(x: &Operand, ascending: bool) -> Result<()> {
    let dtype = x.gpu.dtype();
    let want = match dtype.is_int() {
        true => order::<i64>(&x.wide, ascending)?,
        false => order::<f64>(&x.wide, ascending)?,
    };
    let (sorted, ids) = x.gpu.sort_last_dim(ascending)?;
    equal(&ids, DType::U32, &want)?;
    equal(&sorted, dtype, &x.wide.gather(&want, D::Minus1)?)
}

#[test]
fn rows() {
    for_all(
        &pairs(&DTYPES, &[true, false]),
        4,
        |case, (dtype, ascending)| {
            let len = if case.one_in(20) { 0 } else { case.size(4200) };
            let mut dims = case.sizes(2, (3000 / len.max(1)).clamp(2, 40));
            dims.push(len);
            let kind = case.any_values();
            check(&case.dense_operand(dtype, &dims, kind)?, ascending)
        },
    );
}

#[test]
fn rows_too_long_for_one_workgroup() {
    use DType::{BF16, F32, I64};
    let variants = [
        (F32, 2048, true),
        (F32, 8192, false),
        (F32, 8193, true),
        (BF16, 12_289, false),
        (I64, 9001, true),
    ];
    for_all(&variants, 1, |case, (dtype, len, ascending)| {
        check(
            &case.dense_operand(dtype, &[2, len], Values::Wild)?,
            ascending,
        )
    });
}
