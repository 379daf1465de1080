//! Every differentiable op of candle-core but those on images, and candle-nn's that are made of them.

use crate::check::{Check, Input};
use candle::{DType, Result, Tensor, D};
use candle_nn::{loss, ops};
use rand::seq::SliceRandom;
use test_support::{for_all, pairs, Case, FLOATS};

type Named<F> = (&'static str, F);

macro_rules! named {
    ($($name:ident: $op:expr,)*) => { &[$((stringify!($name), $op),)*] };
}

/// Of rank 1 to 4.
fn some_dims(case: &mut Case) -> Vec<usize> {
    let rank = case.between(1, 4);
    case.sizes(rank, 300)
}

fn for_each<F: Copy>(ops: &[Named<F>], check: impl Fn(&mut Case, F, DType) -> anyhow::Result<()>) {
    let names = Vec::from_iter(ops.iter().map(|op| op.0).enumerate());
    for_all(&pairs(&names, &FLOATS), 1, |case, ((at, _), dtype)| {
        check(case, ops[at].1, dtype)
    });
}

#[test]
fn functions_of_one_element() {
    type Function = fn(&Tensor) -> Result<Tensor>;
    let anywhere: &[Named<Function>] = named! {
        abs: Tensor::abs, cos: Tensor::cos, erf: Tensor::erf, exp: Tensor::exp, gelu: Tensor::gelu,
        gelu_erf: Tensor::gelu_erf, neg: Tensor::neg, relu: Tensor::relu, silu: Tensor::silu,
        sin: Tensor::sin, sqr: Tensor::sqr, tanh: Tensor::tanh, copy: Tensor::copy,
        affine: |x| x.affine(-1.5, 3.), elu: |x| x.elu(0.5), clamp: |x| x.clamp(-1f32, 0.5f32),
        to_dtype: |x| x.to_dtype(DType::F64),
        to_device: |x| x.to_device(&candle::Device::Cpu)?.to_device(x.device()),
        sigmoid: ops::sigmoid, hard_sigmoid: ops::hard_sigmoid, mish: ops::mish,
        leaky_relu: |x| ops::leaky_relu(x, 0.25), selu: |x| ops::selu(x, 1.5, 0.75),
    };
    let positive: &[Named<Function>] = named! {
        log: Tensor::log, recip: Tensor::recip, sqrt: Tensor::sqrt, powf: |x| x.powf(-1.5),
    };
    for (functions, range) in [(anywhere, [-2., 2.]), (positive, [0.5, 2.])] {
        for_each(functions, |case, function, dtype| {
            let dims = some_dims(case);
            let inputs = vec![Input::within(case, dtype, &dims, range)?];
            Check::new(dtype, inputs, &|x| function(&x[0])).run(case)
        });
    }
}

#[test]
fn functions_of_two_elements() {
    type Function = fn(&Tensor, &Tensor) -> Result<Tensor>;
    let functions: &[Named<Function>] = named! {
        add: Tensor::add, sub: Tensor::sub, mul: Tensor::mul, div: Tensor::div, pow: Tensor::pow,
        maximum: |a, b| a.maximum(b), minimum: |a, b| a.minimum(b),
        where_cond: |a, b| a.gt(1f32)?.where_cond(a, b),
        reused: |a, b| (a * b)?.sub(a)?.mul(b),
        mse: |a, b| loss::mse(a, b)? * a.elem_count() as f64,
        huber: |a, b| loss::huber(a, b, 0.5)? * a.elem_count() as f64,
        logistic: |a, b| loss::binary_cross_entropy_with_logit(a, b)? * a.elem_count() as f64,
    };
    for_each(functions, |case, function, dtype| {
        let dims = some_dims(case);
        let [a, b] = [0; 2].map(|_| Input::within(case, dtype, &dims, [0.5, 2.]));
        Check::new(dtype, vec![a?, b?], &|x| function(&x[0], &x[1])).run(case)
    });
}

/// Ids for a dimension of this length: the same ones for each call.
fn ids(like: &Tensor, dims: &[usize], length: usize) -> Result<Tensor> {
    let ids = (0..dims.iter().product()).map(|at: usize| ((at * at / 3) % length) as u32);
    Tensor::from_iter(ids, like.device())?.reshape(dims)
}

#[test]
fn ops_along_a_dimension() {
    type Function = fn(&Tensor, usize) -> Result<Tensor>;
    let functions: &[Named<Function>] = named! {
        sum: |x, dim| x.sum(dim), mean: |x, dim| x.mean_keepdim(dim), max: |x, dim| x.max(dim),
        min: |x, dim| x.min_keepdim(dim), sum_all: |x, _| x.sum_all(), norm: |x, _| x.norm(),
        var: |x, dim| Tensor::cat(&[x, &x.neg()?], dim)?.var(dim),
        cumsum: |x, dim| x.cumsum(dim), log_sum_exp: |x, dim| x.log_sum_exp(dim),
        softmax: ops::softmax, log_softmax: ops::log_softmax,
        sort: |x, _| Ok(x.contiguous()?.sort_last_dim(true)?.0),
        flip: |x, dim| x.contiguous()?.flip(&[dim]), roll: |x, dim| x.roll(2, dim),
        repeat: |x, _| x.repeat(2), pad_with_same: |x, dim| x.pad_with_same(dim, 2, 1),
        pad_with_zeros: |x, dim| x.pad_with_zeros(dim, 1, 2),
        stack: |x, dim| Tensor::stack(&[x, &x.sqr()?], dim),
        transpose: |x, dim| x.transpose(0, dim)?.flatten_all(),
        unfold: |x, dim| x.unfold(dim, x.dim(dim)?.min(3), 2),
        index_select: |x, dim| x.contiguous()?.index_select(&ids(x, &[7], x.dim(dim)?)?, dim),
        gather: |x, dim| x.contiguous()?.gather(&ids(x, x.dims(), x.dim(dim)?)?, dim),
    };
    for_each(functions, |case, function, dtype| {
        let dims = some_dims(case);
        let dim = case.axis(&dims);
        let inputs = vec![Input::any(case, dtype, &dims)?];
        Check::new(dtype, inputs, &|x| function(&x[0], dim)).run(case)
    });
}

#[test]
fn slices_that_touch_overlap_or_leave_gaps() {
    for_all(&FLOATS, 6, |case, dtype| {
        let dims = some_dims(case);
        let slices = Vec::from_iter((0..case.between(2, 6)).map(|_| {
            let dim = if case.one_in(4) {
                case.axis(&dims)
            } else {
                dims.len() / 2
            };
            let start = case.between(0, dims[dim] - 1);
            (dim, start, case.between(1, (dims[dim] - start).div_ceil(2)))
        }));
        let forward = |x: &[Tensor]| {
            let flat = |&(dim, start, length)| x[0].narrow(dim, start, length)?.flatten_all();
            Tensor::cat(&slices.iter().map(flat).collect::<Result<Vec<_>>>()?, 0)
        };
        let inputs = vec![Input::any(case, dtype, &dims)?];
        Check::new(dtype, inputs, &forward).run(case)
    });
}

#[test]
fn ops_that_write_one_tensor_into_another() {
    type Write = fn([&Tensor; 2], &Tensor, usize) -> Result<Tensor>;
    fn spread(ids: &Tensor, like: &Tensor, dim: usize) -> Result<Tensor> {
        let mut dims = vec![1; like.rank()];
        dims[dim] = ids.elem_count();
        ids.reshape(dims)?.broadcast_as(like.shape())?.contiguous()
    }
    let functions: &[Named<Write>] = named! {
        scatter: |[base, src], ids, dim| base.scatter(&spread(ids, src, dim)?, src, dim),
        scatter_add: |[base, src], ids, dim| base.scatter_add(&spread(ids, src, dim)?, src, dim),
        index_add: |[base, src], ids, dim| base.index_add(ids, src, dim),
        slice_scatter: |[base, src], _, dim| base.slice_scatter(src, dim, 1),
        cat: |both, _, dim| Tensor::cat(&both, dim),
    };
    for_each(functions, |case, function, dtype| {
        let dims = some_dims(case);
        let (dim, mut larger) = (case.axis(&dims), dims.clone());
        larger[dim] += 2;
        let mut ids = Vec::from_iter(0..larger[dim] as u32);
        ids.shuffle(&mut case.rng);
        let forward = |x: &[Tensor]| {
            let ids = Tensor::new(&ids[..dims[dim]], x[0].device())?;
            function([&x[0].contiguous()?, &x[1].contiguous()?], &ids, dim)
        };
        let inputs = vec![
            Input::any(case, dtype, &larger)?,
            Input::any(case, dtype, &dims)?,
        ];
        Check::new(dtype, inputs, &forward).run(case)
    });
}

#[test]
fn matmuls() {
    for_all(&FLOATS, 8, |case, dtype| {
        let batch = Vec::from_iter((0..case.between(0, 2)).map(|_| case.between(1, 3)));
        let [m, n, k] = [0; 3].map(|_| case.size(33));
        let [a, b] =
            [[m, k], [k, n]].map(|own| Input::any(case, dtype, &[&batch[..], &own].concat()));
        Check::new(dtype, vec![a?, b?], &|x| x[0].matmul(&x[1])).run(case)
    });
}

#[test]
fn linear_layers() {
    for_all(&FLOATS, 3, |case, dtype| {
        let [rows, outputs, inputs] = [0; 3].map(|_| case.size(33));
        let all = [&[2, rows, inputs][..], &[outputs, inputs], &[outputs]];
        let all = all.into_iter().map(|dims| Input::any(case, dtype, dims));
        let forward = |x: &[Tensor]| {
            let layer = candle_nn::Linear::new(x[1].clone(), Some(x[2].clone()));
            x[0].apply(&layer)?.transpose(0, D::Minus1)
        };
        Check::new(dtype, all.collect::<anyhow::Result<_>>()?, &forward).run(case)
    });
}
