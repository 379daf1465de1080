//! Turns a case into random inputs and one repeatable step.

use super::cases::{Case, Group, Op};
use super::timing::Step;
use super::{attention, models, quantized};
use candle_core::{DType, Device, Result, Tensor, D};
use candle_nn::ops;

pub fn prepare(case: &Case, device: &Device) -> Result<Step> {
    // Not every backend draws half-precision numbers.
    let random = |shape: &[usize]| Tensor::rand(-2f32, 2., shape, device)?.to_dtype(case.dtype);
    let shape = &case.shape[..];
    let (rows, last) = (shape[0], shape[shape.len() - 1]);
    let x = match case.op {
        Op::Attention | Op::CausalAttention => random(&[rows, shape[1], shape[3], last])?,
        _ if matches!(case.group, Group::Models) => random(&[1])?,
        Op::Matmul | Op::Linear | Op::Qmatmul => random(&shape[..2])?,
        _ => random(shape)?,
    };
    let row_ids = || Tensor::rand(0f32, (rows - 1) as f32, rows, device)?.to_dtype(DType::U32);

    Ok(match case.op {
        Op::Add => with(random(shape)?, move |y| x.add(y)),
        Op::BroadcastAdd => with(random(&[last])?, move |row| x.broadcast_add(row)),
        Op::Affine => with(x, |x| x.affine(1.5, 0.25)),
        Op::Gelu => with(x, Tensor::gelu),
        Op::Silu => with(x, Tensor::silu),
        Op::CastToBf16 => with(x, |x| x.to_dtype(DType::BF16)),
        Op::Where => {
            let y = random(shape)?;
            with(x.gt(&y)?, move |mask| mask.where_cond(&x, &y))
        }
        Op::Transpose => with(x, |x| x.t()?.contiguous()),
        Op::SwapHeads => with(x, |x| x.transpose(1, 2)?.contiguous()),
        Op::Cat => with(random(shape)?, move |y| Tensor::cat(&[&x, y], 1)),
        Op::SumRows => with(x, |x| x.sum_keepdim(D::Minus1)),
        Op::SumCols => with(x, |x| x.sum_keepdim(0)),
        Op::SumAll => with(x, Tensor::sum_all),
        Op::Argmax => with(x, |x| x.argmax_keepdim(D::Minus1)),
        Op::Softmax => with(x, ops::softmax_last_dim),
        Op::RmsNorm => with(random(&[last])?, move |gain| ops::rms_norm(&x, gain, 1e-5)),
        Op::LayerNorm => {
            let (gain, bias) = (random(&[last])?, random(&[last])?);
            with(x, move |x| ops::layer_norm(x, &gain, &bias, 1e-5))
        }
        Op::IndexSelect => with(row_ids()?, move |ids| x.index_select(ids, 0)),
        Op::IndexAdd => {
            let source = random(shape)?;
            with(row_ids()?, move |ids| x.index_add(ids, &source, 0))
        }
        Op::Argsort => with(x, |x| x.arg_sort_last_dim(true)),
        Op::Conv2d => {
            let filters = random(&[shape[1], shape[1], 3, 3])?;
            with(x, move |x| x.conv2d(&filters, 1, 1, 1, 1))
        }
        Op::Conv2dDepthwise => {
            let channels = shape[1];
            let filters = random(&[channels, 1, 3, 3])?;
            with(x, move |x| x.conv2d(&filters, 1, 1, 1, channels))
        }
        Op::ConvTranspose2d => {
            let filters = random(&[shape[1], shape[1], 3, 3])?;
            with(x, move |x| x.conv_transpose2d(&filters, 1, 1, 2, 1))
        }
        Op::Attention | Op::CausalAttention => {
            let cached = || random(&[rows, shape[2], shape[4], last]);
            attention::step(
                x,
                cached()?,
                cached()?,
                matches!(case.op, Op::CausalAttention),
            )?
        }
        Op::Qmatmul => quantized::product(case, x)?,
        Op::LlamaPrompt
        | Op::LlamaGenerate
        | Op::FloatLlamaGenerate
        | Op::Qwen3Generate
        | Op::Bert
        | Op::Unet => models::step(case, device)?,
        Op::Matmul | Op::Linear => {
            let copies = case.weight_copies();
            let weights = (0..copies)
                .map(|_| match case.op {
                    Op::Linear => random(&[shape[2], shape[1]])?.t(),
                    _ => random(&shape[1..]),
                })
                .collect::<Result<Vec<_>>>()?;
            let mut turn = 0;
            Box::new(move || {
                turn = (turn + 1) % copies;
                x.matmul(&weights[turn])
            })
        }
    })
}

fn with(input: Tensor, op: impl Fn(&Tensor) -> Result<Tensor> + 'static) -> Step {
    Box::new(move || op(&input))
}
