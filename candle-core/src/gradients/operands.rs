//! Ops with several operands, of which some may want no gradient.

use super::conv::Convolution;
use super::elementwise::zeros_for;
use crate::autograd::Sums;
use crate::composite::working_dtype;
use crate::op::{BinaryOp, Op};
use crate::{Result, Tensor};

pub(crate) fn to_operands(op: &Op, node: &Tensor, grad: &Tensor, sums: &mut Sums) -> Result<()> {
    let dense = || grad.contiguous();
    match op {
        Op::Binary(lhs, rhs, op) => binary(*op, [lhs, rhs], node, grad, sums),
        Op::WhereCond(condition, yes, no) => {
            sums.add(yes, || condition.where_cond(grad, &zeros_for(grad)?))?;
            sums.add(no, || condition.where_cond(&zeros_for(grad)?, grad))
        }
        Op::Matmul(lhs, rhs) => {
            let grad = if suits_matmul(grad) {
                grad.clone()
            } else {
                dense()?
            };
            sums.add(lhs, || product_like(lhs, &grad, &rhs.t()?))?;
            sums.add(rhs, || product_like(rhs, &lhs.t()?, &grad))
        }
        Op::SliceScatter0(base, part, start) => {
            sums.add(part, || grad.narrow(0, *start, part.dim(0)?))?;
            sums.add(base, || grad.slice_scatter0(&part.zeros_like()?, *start))
        }
        Op::Scatter(base, ids, src, dim) => {
            // The elements that were overwritten get none.
            sums.add(base, || dense()?.scatter(ids, &src.zeros_like()?, *dim))?;
            sums.add(src, || dense()?.gather(ids, *dim))
        }
        Op::ScatterAdd(base, ids, src, dim) => {
            sums.add(base, || Ok(grad.clone()))?;
            sums.add(src, || dense()?.gather(ids, *dim))
        }
        Op::IndexAdd(base, ids, src, dim) => {
            sums.add(base, || Ok(grad.clone()))?;
            sums.add(src, || dense()?.index_select(ids, *dim))
        }
        Op::CustomOp1(a, op) => add_all([a], [op.bwd(a, node, &dense()?)?], sums),
        Op::CustomOp2(a, b, op) => {
            add_all([a, b], <[_; 2]>::from(op.bwd(a, b, node, &dense()?)?), sums)
        }
        Op::CustomOp3(a, b, c, op) => {
            let found = <[_; 3]>::from(op.bwd(a, b, c, node, &dense()?)?);
            add_all([a, b, c], found, sums)
        }
        Op::Rule(inputs, rule) => {
            let wanted = Vec::from_iter(inputs.iter().map(|input| sums.wants(input)));
            add_all(inputs, rule.apply(inputs, grad, &wanted)?, sums)
        }
        _ => match Convolution::of(op) {
            Some(conv) => {
                let grad = dense()?;
                sums.add(conv.input, || conv.input_gradient(&grad))?;
                sums.add(conv.kernel, || conv.kernel_gradient(&grad))
            }
            None => crate::bail!("backward: an op with one operand was taken for one with several"),
        },
    }
}

fn add_all<'a>(
    operands: impl IntoIterator<Item = &'a Tensor>,
    gradients: impl IntoIterator<Item = Option<Tensor>>,
    sums: &mut Sums,
) -> Result<()> {
    (operands.into_iter().zip(gradients))
        .filter_map(|(operand, gradient)| Some((operand, gradient?)))
        .try_for_each(|(operand, gradient)| sums.add(operand, || Ok(gradient)))
}

fn binary(
    op: BinaryOp,
    [lhs, rhs]: [&Tensor; 2],
    node: &Tensor,
    grad: &Tensor,
    sums: &mut Sums,
) -> Result<()> {
    let wide = |x: &Tensor| x.to_dtype(working_dtype(x.dtype()));
    // Where the two are equal, each gets half.
    let share = |own: &Tensor, other: &Tensor| {
        let [own, other] = [own, other].map(|side| node.eq(side)?.to_dtype(grad.dtype()));
        own?.mul(grad)?.div(&(other? + 1.)?)
    };
    sums.add(lhs, || match op {
        BinaryOp::Add | BinaryOp::Sub => Ok(grad.clone()),
        BinaryOp::Mul => grad.mul(rhs),
        BinaryOp::Div => grad.div(rhs),
        BinaryOp::Minimum | BinaryOp::Maximum => share(lhs, rhs),
    })?;
    sums.add(rhs, || match op {
        BinaryOp::Add => Ok(grad.clone()),
        BinaryOp::Sub => grad.neg(),
        BinaryOp::Mul => grad.mul(lhs),
        BinaryOp::Div => {
            // In f16 the square would overflow from 256 on.
            let product = wide(grad)?.mul(&wide(lhs)?)?.div(&wide(rhs)?.sqr()?)?;
            product.neg()?.to_dtype(grad.dtype())
        }
        BinaryOp::Minimum | BinaryOp::Maximum => share(rhs, lhs),
    })
}

/// Whether it is matrices at equal distances, each dense along its rows or its columns. For any
/// other, one copy serves both products.
fn suits_matmul(x: &Tensor) -> bool {
    let axes = Vec::from_iter(x.dims().iter().copied().zip(x.stride().iter().copied()));
    let Some((batch, &[(_, rows), (_, columns)])) = axes.split_last_chunk() else {
        return false;
    };
    let batch = Vec::from_iter(batch.iter().filter(|(size, _)| *size > 1));
    rows.min(columns) == 1
        && batch
            .windows(2)
            .all(|pair| pair[0].1 == pair[1].0 * pair[1].1)
}

/// `a` times `b`, laid out as `like` is. So a linear layer's weights, which it transposes, get a
/// contiguous gradient.
fn product_like(like: &Tensor, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let product = match like.stride() {
        &[.., 1, other] if other > 1 => b.t()?.matmul(&a.t()?)?.t()?,
        _ => a.matmul(b)?,
    };
    // Candle asks only that the two batches are equally large.
    match product.shape() == like.shape() {
        true => Ok(product),
        false => product.reshape(like.shape()),
    }
}
