//! candle-nn's fused ops, and quantized matmuls. The references are spelled out here.

use crate::check::{near, uniform, values, Check, Input};
use anyhow::{ensure, Context};
use candle::quantized::{GgmlDType, QMatMul, QTensor};
use candle::{DType, Device, Module, Result, Tensor, Var, D};
use candle_nn::{loss, ops, rotary_emb};
use test_support::{for_all, gpu, pairs, Case, FLOATS};

const EPSILON: f32 = 0.125;

/// Rows of every length at which the kernels change their method.
fn rows(case: &mut Case) -> Vec<usize> {
    match case.between(0, 3) {
        0 => vec![2, case.pick(&[2048, 4099, 8200, 9001])],
        _ => vec![case.between(1, 3), case.size(9), case.size(300)],
    }
}

fn last_mean(x: &Tensor) -> Result<Tensor> {
    x.sum_keepdim(D::Minus1)? / x.dim(D::Minus1)? as f64
}

fn unit(x: &Tensor) -> Result<Tensor> {
    x.broadcast_div(&(last_mean(&x.sqr()?)? + f64::from(EPSILON))?.sqrt()?)
}

fn shares(x: &Tensor) -> Result<Tensor> {
    x.exp()?.broadcast_div(&x.exp()?.sum_keepdim(D::Minus1)?)
}

#[test]
fn softmax() {
    for_all(&FLOATS, 6, |case, dtype| {
        let dims = rows(case);
        // So that the gradients are about one in size.
        let gain = (dims[dims.len() - 1] as f64 / 8.).max(1.);
        let inputs = vec![Input::any(case, dtype, &dims)?];
        Check::new(dtype, inputs, &|x| ops::softmax_last_dim(&x[0])? * gain)
            .against(&|x| shares(&x[0])? * gain)
            .run(case)
    });
}

#[test]
fn rms_norm() {
    for_all(&FLOATS, 6, |case, dtype| {
        let dims = rows(case);
        let [x, scale] =
            [&dims[..], &dims[dims.len() - 1..]].map(|dims| Input::any(case, dtype, dims));
        Check::new(dtype, vec![x?, scale?], &|x| {
            ops::rms_norm(&x[0], &x[1], EPSILON)? + &x[0]
        })
        .against(&|x| unit(&x[0])?.broadcast_mul(&x[1])? + &x[0])
        .run(case)
    });
}

#[test]
fn layer_norm() {
    for_all(&FLOATS, 6, |case, dtype| {
        let dims = rows(case);
        let row = &dims[dims.len() - 1..];
        let [x, scale, bias] = [&dims[..], row, row].map(|dims| Input::any(case, dtype, dims));
        let reference = |x: &[Tensor]| {
            let centred = x[0].broadcast_sub(&last_mean(&x[0])?)?;
            unit(&centred)?.broadcast_mul(&x[1])?.broadcast_add(&x[2])
        };
        let forward = |x: &[Tensor]| ops::layer_norm(&x[0], &x[1], &x[2], EPSILON);
        (Check::new(dtype, vec![x?, scale?, bias?], &forward).against(&reference)).run(case)
    });
}

#[test]
fn an_rms_norm_of_ones() -> anyhow::Result<()> {
    for device in [gpu(), &Device::Cpu] {
        let x = Var::new(&[1f32, 1.], device)?;
        let normed = ops::rms_norm(&x, &Tensor::new(&[1f32, 1.], device)?, 0.)?;
        let store = normed.get(0)?.backward()?;
        assert_eq!(values(store.get(&x).context("no gradient")?)?, [0.5, -0.5]);
    }
    Ok(())
}

/// The forward passes are right by other tests, and the CPU has them in f64.
#[test]
fn ropes() {
    let names = ["rope", "rope_i", "rope_thd"];
    for_all(&pairs(&names, &FLOATS), 3, |case, (name, dtype)| {
        let (batch, heads, time, pairs) = (2, case.between(1, 3), case.size(9), case.size(33));
        let (rope, dims): (fn(&_, &_, &_) -> _, _) = match name {
            "rope" => (rotary_emb::rope, [batch, heads, time, 2 * pairs]),
            "rope_i" => (rotary_emb::rope_i, [batch, heads, time, 2 * pairs]),
            _ => (rotary_emb::rope_thd, [batch, time, heads, 2 * pairs]),
        };
        let table = match case.one_in(2) {
            true => vec![batch, time, pairs],
            false => vec![time + case.between(0, 2), pairs],
        };
        let [x, cos, sin] = [&dims[..], &table, &table].map(|dims| Input::dense(case, dtype, dims));
        Check::new(dtype, vec![x?, cos?, sin?], &|x| rope(&x[0], &x[1], &x[2])).run(case)
    });
}

#[test]
fn cross_entropy() {
    for_all(&FLOATS, 8, |case, dtype| {
        let (rows, classes) = match case.one_in(4) {
            true => (3, case.long_size()),
            false => (case.size(40), case.size(300)),
        };
        let targets = Vec::from_iter((0..rows).map(|_| match case.one_in(5) {
            true => u32::MAX,
            false => case.between(0, classes - 1) as u32,
        }));
        let forward = |x: &[Tensor]| {
            loss::cross_entropy(&x[0], &Tensor::new(&targets[..], x[0].device())?)? * rows as f64
        };
        let is_target = |at: usize| f64::from(targets[at / classes] as usize == at % classes);
        let picks = Tensor::from_iter((0..rows * classes).map(is_target), &Device::Cpu)?;
        let reference = |x: &[Tensor]| shares(&x[0])?.log()?.flatten_all()?.dot(&picks)?.neg();

        let logits = uniform(case, &[rows, classes], [-9., 9.])?.to_dtype(dtype)?;
        let want = reference(&[logits.to_dtype(DType::F64)?])?;
        near(&forward(&[logits.to_device(gpu())?])?, &want, 2., 1.)?;
        let inputs = vec![Input::any(case, dtype, &[rows, classes])?];
        Check::new(dtype, inputs, &forward)
            .against(&reference)
            .run(case)
    });
}

#[test]
fn a_target_that_is_no_class_fails_the_loss() -> anyhow::Result<()> {
    let device = test_support::own_gpu();
    let logits = Tensor::zeros((2, 5), DType::F16, &device)?;
    let loss = loss::cross_entropy(&logits, &Tensor::new(&[4i64, 5], &device)?)?;
    let error = values(&loss).err().context("it gave a loss")?.to_string();
    ensure!(
        error.contains("cross-entropy") && error.contains('5'),
        "{error}"
    );
    Ok(())
}

#[test]
fn the_input_of_a_quantized_matmul() {
    let types = [
        GgmlDType::Q4_0,
        GgmlDType::Q8_0,
        GgmlDType::Q4K,
        GgmlDType::Q6K,
    ];
    let places = [
        (true, DType::F32),
        (true, DType::F16),
        (true, DType::BF16),
        (false, DType::F32),
    ];
    for_all(
        &pairs(&types, &places),
        1,
        |case, (quant, (on_gpu, dtype))| {
            let device = if on_gpu { gpu() } else { &Device::Cpu };
            let (rows, outputs, inputs) = (case.size(20), case.size(40), 256);
            let weights = uniform(case, &[outputs, inputs], [-1., 1.])?.to_dtype(DType::F32)?;
            let floats = QTensor::quantize(&weights, quant)?.dequantize(&Device::Cpu)?;
            let layer = QMatMul::from_qtensor(QTensor::quantize_onto(&weights, quant, device)?)?;
            let x = Var::ones((2, rows, inputs), dtype, device)?;
            let grad = uniform(case, &[2, rows, outputs], [-1., 1.])?.to_dtype(dtype)?;
            let store = layer
                .forward(&x)?
                .mul(&grad.to_device(device)?)?
                .sum_all()?
                .backward()?;
            let want =
                (grad.to_dtype(DType::F64)?).broadcast_matmul(&floats.to_dtype(DType::F64)?)?;
            near(store.get(&x).context("no gradient")?, &want, 3., 1.)
        },
    );
}
