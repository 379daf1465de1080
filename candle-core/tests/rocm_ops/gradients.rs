//! Backpropagation, in f64, through the ops whose forward pass is ours to route.

use crate::conv::{Conv, Grouping, Kind};
use anyhow::Result;
use candle_core::{DType, Device, Tensor, Var, D};
use test_support::judge::{close, equal, map};
use test_support::*;

type Forward<'a> = &'a dyn Fn(&Tensor, &Tensor) -> candle_core::Result<Tensor>;

/// Of the sum of squares of `forward`, by both its arguments.
fn gradients(forward: Forward, a: &Tensor, b: &Tensor) -> candle_core::Result<Vec<Tensor>> {
    let (a, b) = (Var::from_tensor(a)?, Var::from_tensor(b)?);
    let store = forward(&a, &b)?.sqr()?.sum_all()?.backward()?;
    let gradient = |var| candle_core::Context::context(store.get(var).cloned(), "no gradient");
    [&a, &b].map(|var| gradient(var)).into_iter().collect()
}

/// Far above f64's noise through a few layers, and far below any missed term.
fn agree(got: &Tensor, want: &Tensor) -> Result<()> {
    close(
        got,
        DType::F64,
        want,
        &map(want, |v: f64| 1e6 * (1. + v.abs()))?,
    )
}

#[test]
fn convolutions() {
    use Grouping::{Depthwise, Grouped, Single};
    let forms = pairs(&[Kind::Conv1d, Kind::Conv2d], &[Single, Grouped, Depthwise]);
    for_all(&forms, 2, |case, (kind, grouping)| {
        let conv = Conv::draw(case, kind, grouping).differentiable();
        let mut draw = |dims| case.dense_operand(DType::F64, dims, Values::Plain);
        let (x, filters) = (draw(&conv.input)?, draw(&conv.filters)?);
        let got = gradients(&|x, filters| conv.apply(x, filters), &x.gpu, &filters.gpu)?;

        // The CPU's conv1d gradients are wrong, so the reference is the slope along a random
        // direction, which for a linear op takes forward passes only.
        let (along_x, along_filters) = (draw(&conv.input)?, draw(&conv.filters)?);
        let y = conv.apply(&x.wide, &filters.wide)?;
        let changes = [
            (&got[0], &along_x, conv.apply(&along_x.wide, &filters.wide)?),
            (
                &got[1],
                &along_filters,
                conv.apply(&x.wide, &along_filters.wide)?,
            ),
        ];
        changes
            .iter()
            .try_for_each(|(gradient, direction, change)| {
                let slope = (y.mul(change)?.sum_all()? * 2.)?;
                agree(&gradient.mul(&direction.gpu)?.sum_all()?, &slope)
            })
    });
}

#[test]
fn embeddings_products_and_pools() {
    for_all(&[()], 3, |case, ()| {
        let width = case.size(33);
        let table = case.dense_operand(DType::F64, &[7, width], Values::Plain)?;
        let weights = case.dense_operand(DType::F64, &[width, 6], Values::Plain)?;
        let forward = |table: &Tensor, weights: &Tensor| {
            let ids = Tensor::new(&[6u32, 0, 3, 3], table.device())?;
            let hidden = table.index_select(&ids, 0)?.matmul(weights)?.silu()?;
            let centred = hidden.broadcast_sub(&hidden.mean_keepdim(D::Minus1)?)?;
            let image = centred.reshape((1, 1, 4, 6))?;
            image.max_pool2d(2)? + image.avg_pool2d(2)?
        };
        let got = gradients(&forward, &table.gpu, &weights.gpu)?;
        let want = gradients(&forward, &table.wide, &weights.wide)?;
        got.iter()
            .zip(&want)
            .try_for_each(|(got, want)| agree(got, want))
    });
}

#[test]
fn an_empty_product_has_zero_gradients() -> Result<()> {
    let a = Tensor::ones((0, 2), DType::F32, gpu())?;
    let b = Tensor::ones((2, 3), DType::F32, gpu())?;
    let (a, b) = (Var::from_tensor(&a)?, Var::from_tensor(&b)?);
    let store = a.matmul(&b)?.sum_all()?.backward()?;
    let gradient = anyhow::Context::context(store.get(&b), "no gradient")?;
    equal(
        gradient,
        DType::F32,
        &Tensor::zeros((2, 3), DType::F32, &Device::Cpu)?,
    )
}
