//! A small convolutional net learns on the GPU as it does on the CPU.

use anyhow::{ensure, Result};
use candle::{DType, Device, Tensor, Var};
use candle_nn::{loss, AdamW, Optimizer, SGD};
use test_support::*;

const STEPS: usize = 6;
const LABELS: [u32; 6] = [0, 1, 2, 2, 1, 0];
const WEIGHTS: [&[usize]; 3] = [&[4, 2, 3, 3], &[4, 1, 3, 3], &[3, 64]];

fn losses(images: &Tensor, weights: &[Tensor], adam: bool, device: &Device) -> Result<Vec<f32>> {
    let (images, labels) = (images.to_device(device)?, Tensor::new(&LABELS, device)?);
    let weights = weights
        .iter()
        .map(|w| Var::from_tensor(&w.to_device(device)?));
    let weights = weights.collect::<candle::Result<Vec<_>>>()?;
    let mut adamw = AdamW::new_lr(weights.clone(), 0.01)?;
    let mut sgd = SGD::new(weights.clone(), 0.3)?;
    let mut losses = Vec::new();
    for _ in 0..STEPS {
        let hidden = images.conv2d(&weights[0], 1, 1, 1, 1)?.tanh()?;
        let hidden = hidden
            .conv2d(&weights[1], 1, 1, 1, 4)?
            .silu()?
            .max_pool2d(2)?;
        let loss =
            loss::cross_entropy(&hidden.flatten_from(1)?.matmul(&weights[2].t()?)?, &labels)?;
        losses.push(loss.to_scalar()?);
        match adam {
            true => adamw.backward_step(&loss)?,
            false => sgd.backward_step(&loss)?,
        }
    }
    Ok(losses)
}

#[test]
fn the_loss_follows_the_cpus() {
    for_all(&[false, true], 1, |case, adam| {
        let mut small = |dims: &[usize]| -> Result<Tensor> {
            let values = case.values(DType::F32, dims.iter().product(), Values::Plain)?;
            Ok(values.affine(0.1, 0.)?.reshape(dims)?)
        };
        let images = small(&[LABELS.len(), 2, 8, 8])?;
        let weights = WEIGHTS.into_iter().map(small).collect::<Result<Vec<_>>>()?;
        let want = losses(&images, &weights, adam, &Device::Cpu)?;
        let got = losses(&images, &weights, adam, gpu())?;
        ensure!(
            want[STEPS - 1] < want[0] - 0.01,
            "the CPU learns too little: {want:?}"
        );
        let follows = got
            .iter()
            .zip(&want)
            .all(|(got, want)| (got - want).abs() < 1e-4);
        ensure!(follows, "the losses are {got:?}, expected {want:?}");
        Ok(())
    });
}
