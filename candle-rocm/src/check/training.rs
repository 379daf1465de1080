//! Checks of backward passes and optimizers.

use super::inputs::Inputs;
use super::spec::{Check, Outputs, FLOATS, UP_TO_F32};
use candle_core::{Context, Result, Tensor, Var};
use candle_nn::{loss, ops, AdamW, BatchNorm, Optimizer, SGD};

#[rustfmt::skip]
pub const CHECKS: &[Check] = &[
    Check { name: "gradients of rows", dtypes: UP_TO_F32, loss: 0., run: rows },
    Check { name: "gradients of attention", dtypes: UP_TO_F32, loss: 0., run: attention },
    Check { name: "gradients of images", dtypes: UP_TO_F32, loss: 0., run: images },
    Check { name: "optimizers", dtypes: FLOATS, loss: 0., run: optimizers },
];

/// The result, and the gradients of its sum with random weights.
fn gradients<const N: usize>(
    inputs: &mut Inputs,
    shapes: [&[usize]; N],
    forward: impl FnOnce(&[Tensor]) -> Result<Tensor>,
) -> Outputs {
    let variable = |dims| Ok(Var::from_tensor(&inputs.values(dims)?)?.into_inner());
    let variables = shapes
        .into_iter()
        .map(variable)
        .collect::<Result<Vec<_>>>()?;
    let result = forward(&variables)?;
    let loss = result.mul(&inputs.values(result.dims())?)?.sum_all()?;
    let mut store = loss.backward()?;
    let found = (variables.iter()).map(|x| store.remove(x).context("no gradient"));
    [Ok(result)].into_iter().chain(found).collect()
}

fn rows(inputs: &mut Inputs) -> Outputs {
    let mut results = Vec::new();
    for width in [64, 33] {
        let (all, row, targets) = (&[5, width][..], &[width][..], inputs.ids(&[5], 33)?);
        results.extend(gradients(inputs, [all], |x| ops::softmax_last_dim(&x[0]))?);
        results.extend(gradients(inputs, [all], |x| {
            loss::cross_entropy(&x[0], &targets)
        })?);
        results.extend(gradients(inputs, [all, row], |x| {
            ops::rms_norm(&x[0], &x[1], 1e-5)
        })?);
        results.extend(gradients(inputs, [all, row, row], |x| {
            ops::layer_norm(&x[0], &x[1], &x[2], 1e-5)
        })?);
    }
    Ok(results)
}

fn attention(inputs: &mut Inputs) -> Outputs {
    let mut results = Vec::new();
    for size in [64, 128] {
        let (queries, keys) = (&[1, 2, 20, size][..], &[1, 1, 37, size][..]);
        results.extend(gradients(inputs, [queries, keys, keys], |x| {
            ops::sdpa(&x[0], &x[1], &x[2], None, true, 0.0625, 1.)
        })?);
    }
    Ok(results)
}

fn images(inputs: &mut Inputs) -> Outputs {
    let images = &[2, 6, 7, 6][..];
    let mut results = gradients(inputs, [images], |x| x[0].max_pool2d_with_stride(3, 2))?;
    for (filters, groups) in [([10, 6, 3, 3], 1), ([6, 1, 3, 3], 6)] {
        let convolve = |x: &[Tensor]| x[0].conv2d(&x[1], 1, 2, 1, groups);
        results.extend(gradients(inputs, [images, &filters], convolve)?);
    }
    // The second has enough pixels for blocks to share a channel.
    for dims in [[3, 2, 16], [1, 2, 8193]] {
        results.extend(gradients(inputs, [&dims, &[2], &[2]], |x| {
            let (mean, variance) = (x[1].zeros_like()?, x[1].ones_like()?);
            BatchNorm::new(2, mean, variance, x[1].clone(), x[2].clone(), 1e-5)?
                .forward_train(&x[0])
        })?);
    }
    Ok(results)
}

fn optimizers(inputs: &mut Inputs) -> Outputs {
    let variables = [301, 1024, 7, 2].map(|count| Var::from_tensor(&inputs.values(&[count])?));
    let variables = variables.into_iter().collect::<Result<Vec<_>>>()?;
    let mut adamw = AdamW::new_lr(variables[..2].to_vec(), 0.25)?;
    let mut sgd = SGD::new(variables[2..].to_vec(), 0.25)?;
    for _ in 0..2 {
        let all = Tensor::cat(&Vec::from_iter(variables.iter().map(Var::as_tensor)), 0)?;
        let store = all
            .mul(&inputs.values(all.dims())?)?
            .sum_all()?
            .backward()?;
        adamw.step(&store)?;
        sgd.step(&store)?;
    }
    Ok(variables.into_iter().map(Var::into_inner).collect())
}
