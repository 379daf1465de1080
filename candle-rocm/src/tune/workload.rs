//! The ops that are timed. The same code gives the CPU's reference.

use super::inputs::Inputs;
use candle_core::quantized::{GgmlDType, QMatMul};
use candle_core::{bail, DType, Module, Result, Tensor};
use candle_nn::ops;
use candle_transformers::utils::{build_additive_causal_mask, repeat_kv};
use std::fmt;

const EXPERTS_PER_TOKEN: usize = 4;
/// The tensors of an optimizer's step.
const UPDATED: usize = 8;

/// Each says what its sizes are.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    /// Rows, depth and columns.
    Matmul,
    /// The same with a bias.
    Linear,
    Quantized(GgmlDType),
    /// Tokens, experts, depth and columns.
    Experts(GgmlDType),
    /// Products of heads that are not contiguous: batch, heads, length and head size.
    Heads,
    /// Batch, heads, key heads, queries, keys and head size.
    Attention,
    /// Batch, channels in and out, the image's side, the filter's, stride and groups.
    Conv,
    /// Batch, channels in and out, the image's side, the filter's and stride.
    TransposedConv,
    /// Batch, rows and columns.
    AddTransposed,
    /// The elements of each tensor.
    Update,
    /// Over the second of three sizes.
    Sum,
    /// Rows and their length.
    Softmax,
    /// An RMS norm written out as its ops: rows and their length.
    Norm,
    /// Ids, the rows that they choose among, and a row's length.
    IndexAdd,
}

#[derive(Clone, Copy)]
pub struct Workload(pub Op, pub DType, pub &'static [usize]);

/// From a first operand to the results. It holds the other operands.
pub type Step = Box<dyn FnMut(&Tensor) -> Result<Vec<Tensor>>>;

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self(op, dtype, sizes) = self;
        let sizes = Vec::from_iter(sizes.iter().map(usize::to_string)).join("×");
        f.pad(&format!("{op:?} {} {sizes}", dtype.as_str()))
    }
}

impl Workload {
    /// How far a result may be from the CPU's, as a share of its largest value.
    pub fn tolerance(&self) -> f64 {
        let rounding = match self.1 {
            DType::BF16 => 2e-2,
            DType::F16 => 3e-3,
            DType::F32 => 1e-4,
            _ => 1e-12,
        };
        match self.0 {
            // Their activations are rounded to bytes or to halves.
            Op::Quantized(_) | Op::Experts(_) => rounding + 0.015,
            _ => rounding,
        }
    }

    /// One whose own rounding is far within the tolerance.
    pub fn reference_type(&self) -> DType {
        match self.tolerance() < 1e-3 {
            true => DType::F64,
            false => DType::F32,
        }
    }

    /// The first operand, and the step.
    pub fn build(&self, inputs: &mut Inputs) -> Result<(Tensor, Step)> {
        match (self.0, self.2) {
            (Op::Matmul | Op::Linear, &[m, k, n]) => {
                let [m, k, n] = inputs.shrunk([m, k, n]);
                let (mut weights, bias) = (inputs.weights(&[n, k])?, inputs.values(&[n])?);
                let has_bias = matches!(self.0, Op::Linear);
                one(inputs.values(&[m, k])?, move |x| {
                    let product = x.matmul(&weights.next().t()?)?;
                    match has_bias {
                        true => product.broadcast_add(&bias),
                        false => Ok(product),
                    }
                })
            }
            (Op::Quantized(format), &[m, k, n]) => {
                let [m, k, n] = inputs.shrunk([m, k, n]);
                let k = k.next_multiple_of(format.block_size());
                let (mut weights, bias) = (inputs.blocks(format, &[n, k])?, inputs.values(&[n])?);
                // As small as the products, so that it hides no error of theirs.
                let bias = (bias / 16.)?;
                one(inputs.values(&[m, k])?, move |x| {
                    weights.next().forward(x)?.broadcast_add(&bias)
                })
            }
            (Op::Experts(format), &[tokens, experts, k, n]) => {
                let [tokens, experts, k, n] = inputs.shrunk([tokens, experts, k, n]);
                let k = k.next_multiple_of(format.block_size());
                let mut weights = inputs.blocks(format, &[experts, n, k])?;
                let ids = inputs.ids(&[tokens, EXPERTS_PER_TOKEN], experts)?;
                one(inputs.values(&[tokens, 1, k])?, move |x| {
                    by_experts(weights.next(), x, &ids)
                })
            }
            (Op::Heads, &[batch, heads, length, size]) => {
                let [batch, heads, length] = inputs.shrunk([batch, heads, length]);
                let dims = [batch, length, heads, size];
                let keys = inputs.values(&dims)?;
                one(inputs.values(&dims)?, move |x| {
                    let heads = |x: &Tensor| match x.device().is_cpu() {
                        true => x.transpose(1, 2)?.contiguous(),
                        false => x.transpose(1, 2),
                    };
                    heads(x)?.matmul(&heads(&keys)?.t()?)
                })
            }
            (Op::Attention, &[batch, heads, key_heads, queries, keys, size]) => {
                let group = heads / key_heads;
                let [batch, key_heads, queries, keys] =
                    inputs.shrunk([batch, key_heads, queries, keys]);
                let mut caches = inputs.weights(&[2, batch, key_heads, keys, size])?;
                let q = inputs.values(&[batch, key_heads * group, queries, size])?;
                one(q, move |q| {
                    let cache = caches.next();
                    attend(q, &cache.get(0)?, &cache.get(1)?)
                })
            }
            (Op::Conv, &[batch, from, to, side, filter, stride, groups]) => {
                let [batch, from, to, side, groups] =
                    inputs.shrunk([batch, from / groups, to / groups, side, groups]);
                let filters = inputs.values(&[to * groups, from, filter, filter])?;
                one(
                    inputs.values(&[batch, from * groups, side, side])?,
                    move |x| x.conv2d(&filters, filter / 2, stride, 1, groups),
                )
            }
            (Op::TransposedConv, &[batch, from, to, side, filter, stride]) => {
                let [batch, from, to, side] = inputs.shrunk([batch, from, to, side]);
                let filters = inputs.values(&[from, to, filter, filter])?;
                one(inputs.values(&[batch, from, side, side])?, move |x| {
                    x.conv_transpose2d(&filters, 0, 0, stride, 1)
                })
            }
            (Op::AddTransposed, &[batch, rows, columns]) => {
                let [batch, rows, columns] = inputs.shrunk([batch, rows, columns]);
                let other = inputs.values(&[batch, columns, rows])?;
                one(inputs.values(&[batch, rows, columns])?, move |x| {
                    other.add(&x.t()?)
                })
            }
            (Op::Update, &[count]) => {
                let dims = inputs.shrunk([count]);
                let moments = (0..UPDATED).map(|_| inputs.values(&dims));
                let moments = moments.collect::<Result<Vec<_>>>()?;
                let step = move |x: &Tensor| moments.iter().map(|it| (it * 0.9)? + x).collect();
                Ok((inputs.values(&dims)?, Box::new(step)))
            }
            (Op::Sum, &[outer, length, inner]) => {
                let dims = inputs.shrunk([outer, length, inner]);
                one(inputs.values(&dims)?, |x| x.sum_keepdim(1))
            }
            (Op::Softmax, &[rows, length]) => {
                let dims = inputs.shrunk([rows, length]);
                one(inputs.values(&dims)?, ops::softmax_last_dim)
            }
            (Op::Norm, &[rows, length]) => {
                let [rows, length] = inputs.shrunk([rows, length]);
                one(inputs.values(&[rows, length])?, move |x| {
                    let mean = (x.sqr()?.sum_keepdim(1)? / length as f64)?;
                    x.broadcast_div(&(mean + 1e-5)?.sqrt()?)
                })
            }
            (Op::IndexAdd, &[count, rows, length]) => {
                let [count, rows, length] = inputs.shrunk([count, rows, length]);
                let (table, ids) = (inputs.values(&[rows, length])?, inputs.ids(&[count], rows)?);
                one(inputs.values(&[count, length])?, move |x| {
                    table.index_add(&ids, x, 0)
                })
            }
            _ => bail!("{self} has the wrong number of sizes"),
        }
    }
}

fn one(
    x: Tensor,
    mut op: impl FnMut(&Tensor) -> Result<Tensor> + 'static,
) -> Result<(Tensor, Step)> {
    Ok((x, Box::new(move |x| Ok(vec![op(x)?]))))
}

fn by_experts(weights: &QMatMul, x: &Tensor, ids: &Tensor) -> Result<Tensor> {
    let QMatMul::Tensor(on_cpu) = weights else {
        return weights.indexed_moe_forward(x, ids);
    };
    let mut slots = Vec::new();
    for (token, chosen) in ids.to_vec2::<u32>()?.into_iter().enumerate() {
        for expert in chosen {
            slots.push(x.get(token)?.matmul(&on_cpu.get(expert as usize)?.t()?)?);
        }
    }
    Tensor::cat(&slots, 0)?.reshape((x.dim(0)?, EXPERTS_PER_TOKEN, ()))
}

/// Causal, with the queries as the last of the keys.
fn attend(q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
    let ((_, heads, queries, size), (_, key_heads, keys, _)) = (q.dims4()?, k.dims4()?);
    let scale = (size as f32).sqrt().recip();
    if !q.device().is_cpu() {
        return ops::sdpa(q, k, v, None, queries > 1, scale, 1.);
    }
    let repeated = |x: &Tensor| repeat_kv(x.clone(), heads / key_heads);
    let mask = build_additive_causal_mask(queries, keys - queries, None, q.device(), q.dtype())?;
    let scores = (q.matmul(&repeated(k)?.t()?)? * f64::from(scale))?;
    ops::softmax_last_dim(&scores.broadcast_add(&mask)?)?.matmul(&repeated(v)?)
}
