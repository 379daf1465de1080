//! Checks of the ops that are not products. Sizes lie on both sides of a wave and of a packet.

use super::inputs::Inputs;
use super::spec::{Check, Outputs, FLOATS, NUMBERS, UP_TO_F32};
use candle_core::{DType, Tensor};
use candle_nn::{ops, rotary_emb};
use candle_transformers::generation::LogitsProcessor;

#[rustfmt::skip]
pub const CHECKS: &[Check] = &[
    Check { name: "copies", dtypes: NUMBERS, loss: 0., run: copies },
    Check { name: "casts", dtypes: UP_TO_F32, loss: 0., run: casts },
    Check { name: "unary", dtypes: FLOATS, loss: 1e-6, run: unary },
    Check { name: "binary, compare, where", dtypes: NUMBERS, loss: 0., run: binary },
    Check { name: "fused chains", dtypes: UP_TO_F32, loss: 0., run: chains },
    Check { name: "reductions", dtypes: NUMBERS, loss: 0., run: reductions },
    Check { name: "softmax and norms", dtypes: UP_TO_F32, loss: 0., run: norms },
    Check { name: "rope", dtypes: UP_TO_F32, loss: 0., run: ropes },
    Check { name: "fused rope and cache", dtypes: UP_TO_F32, loss: 0., run: cache },
    Check { name: "indexing", dtypes: NUMBERS, loss: 0., run: indexing },
    Check { name: "sort", dtypes: &[DType::F32, DType::BF16, DType::I64], loss: 0., run: sorts },
    Check { name: "sampling", dtypes: &[DType::F32], loss: 0., run: sampling },
    Check { name: "pooling and upsampling", dtypes: FLOATS, loss: 0., run: resampling },
    Check { name: "random numbers", dtypes: &[DType::F32, DType::F64], loss: 0.05, run: moments },
];

fn copies(inputs: &mut Inputs) -> Outputs {
    let (even, odd) = (inputs.values(&[3, 64, 48])?, inputs.values(&[3, 33, 17])?);
    Ok(vec![
        even.t()?.contiguous()?,
        odd.t()?.contiguous()?,
        odd.narrow(2, 3, 5)?.contiguous()?,
        Tensor::cat(&[&even, &even], 2)?,
        odd.ones_like()?,
    ])
}

fn casts(inputs: &mut Inputs) -> Outputs {
    let x = (inputs.values(&[301])?.abs()? * 32.)?;
    let targets = [
        DType::U8,
        DType::U32,
        DType::I64,
        DType::F32,
        DType::F64,
        DType::BF16,
        DType::F16,
    ];
    targets.iter().map(|&dtype| x.to_dtype(dtype)).collect()
}

fn unary(inputs: &mut Inputs) -> Outputs {
    let x = inputs.values(&[301])?;
    let positive = x.abs()?.maximum(0.25)?;
    let of_any = [
        Tensor::ceil,
        Tensor::cos,
        Tensor::erf,
        Tensor::exp,
        Tensor::floor,
        Tensor::gelu,
        Tensor::gelu_erf,
        Tensor::neg,
        Tensor::relu,
        Tensor::round,
        Tensor::sign,
        Tensor::silu,
        Tensor::sin,
        Tensor::sqr,
        Tensor::tanh,
        ops::sigmoid,
        |x: &Tensor| x.elu(0.5),
        |x: &Tensor| x.affine(1.5, -0.25),
    ];
    let of_positive = [Tensor::log, Tensor::recip, Tensor::sqrt, |x: &Tensor| {
        x.powf(1.5)
    }];
    let results = of_any.iter().map(|op| op(&x));
    results
        .chain(of_positive.iter().map(|op| op(&positive)))
        .collect()
}

fn binary(inputs: &mut Inputs) -> Outputs {
    let mut results = Vec::new();
    for width in [64, 33] {
        let (x, y) = (
            inputs.values(&[5, width])?,
            inputs.values(&[width])?.broadcast_left(5)?,
        );
        let (less, larger) = (x.lt(&y)?, x.maximum(&y)?);
        results.extend([
            (&x + &y)?,
            (&larger - &y)?,
            (x.t()? * y.t()?)?,
            (&x * &y)?,
            (&x / y.maximum(1.)?)?,
        ]);
        results.extend([
            x.minimum(&y)?,
            x.eq(&y)?,
            x.ge(&y)?,
            less.where_cond(&x, &y)?,
            less,
        ]);
    }
    Ok(results)
}

fn chains(inputs: &mut Inputs) -> Outputs {
    let chain = |width| {
        let (x, row) = (inputs.values(&[5, width])?, inputs.values(&[width])?);
        x.broadcast_add(&row)?.silu()?.mul(&x)?.to_dtype(DType::F32)
    };
    // Small chains share a launch, and large ones have a kernel for each alignment.
    [64, 33, 14_000, 14_001].map(chain).into_iter().collect()
}

fn reductions(inputs: &mut Inputs) -> Outputs {
    let mut results = Vec::new();
    for length in [31, 33, 64, 65] {
        let x = inputs.values(&[3, 5, length])?;
        results.extend([
            x.sum(2)?,
            x.sum(0)?,
            x.narrow(2, 0, 9)?.sum((0, 2))?,
            x.max(2)?,
            x.min(1)?,
            x.argmax(2)?,
        ]);
    }
    results.push(inputs.values(&[40_000])?.argmin(0)?);
    Ok(results)
}

fn norms(inputs: &mut Inputs) -> Outputs {
    let mut results = Vec::new();
    for length in [33, 64, 131, 4096] {
        let (x, gain, bias) = (
            inputs.values(&[3, length])?,
            inputs.values(&[length])?,
            inputs.values(&[length])?,
        );
        results.extend([
            ops::softmax_last_dim(&x)?,
            ops::rms_norm(&x, &gain, 1e-5)?,
            ops::layer_norm(&x, &gain, &bias, 1e-5)?,
        ]);
    }
    Ok(results)
}

fn ropes(inputs: &mut Inputs) -> Outputs {
    let mut results = Vec::new();
    for pairs in [32, 5] {
        let (x, cos, sin) = (
            inputs.values(&[1, 3, 3, 2 * pairs])?,
            inputs.values(&[3, pairs])?,
            inputs.values(&[3, pairs])?,
        );
        for rope in [rotary_emb::rope, rotary_emb::rope_i, rotary_emb::rope_thd] {
            results.push(rope(&x, &cos, &sin)?);
        }
    }
    Ok(results)
}

fn cache(inputs: &mut Inputs) -> Outputs {
    let (old, new) = (
        inputs.values(&[1, 3, 5, 64])?,
        inputs.values(&[1, 3, 1, 64])?,
    );
    let (cos, sin) = (inputs.values(&[1, 32])?, inputs.values(&[1, 32])?);
    let turned = rotary_emb::rope(&new, &cos, &sin)?;
    Ok(vec![
        Tensor::cat(&[&old, &turned], 2)?,
        Tensor::cat(&[&old, &new], 2)?,
    ])
}

fn indexing(inputs: &mut Inputs) -> Outputs {
    let (x, y) = (inputs.values(&[9, 40])?, inputs.values(&[9, 40])?);
    let (rows, each) = (inputs.ids(&[9], 9)?, inputs.ids(&[9, 40], 40)?);
    Ok(vec![
        x.index_select(&rows, 0)?,
        x.index_select(&rows, 1)?,
        x.gather(&each, 1)?,
        x.scatter(&each, &y, 1)?,
        x.scatter_add(&each, &y, 1)?,
        x.index_add(&rows, &y, 0)?,
    ])
}

fn sorts(inputs: &mut Inputs) -> Outputs {
    let (short, long) = (inputs.values(&[3, 65])?, inputs.values(&[9000])?);
    Ok(vec![
        short.arg_sort_last_dim(true)?,
        long.arg_sort_last_dim(false)?,
    ])
}

fn resampling(inputs: &mut Inputs) -> Outputs {
    let x = inputs.values(&[2, 3, 9, 8])?;
    Ok(vec![
        x.avg_pool2d(2)?,
        x.max_pool2d(3)?,
        x.upsample_nearest2d(18, 16)?,
        x.upsample_bilinear2d(12, 13, false)?,
    ])
}

/// The CPU draws other numbers, so its side gives the distributions' mean and mean square.
fn moments(inputs: &mut Inputs) -> Outputs {
    let like = inputs.values(&[20_000])?;
    if inputs.device.is_cpu() {
        return [[0.5, 1. / 3.], [0., 1.]]
            .iter()
            .map(|pair| Tensor::new(pair, &inputs.device))
            .collect();
    }
    let draws = [like.rand_like(0., 1.)?, like.randn_like(0., 1.)?];
    draws
        .iter()
        .map(|x| Tensor::stack(&[x.mean_all()?, x.sqr()?.mean_all()?], 0))
        .collect()
}

fn sampling(inputs: &mut Inputs) -> Outputs {
    let (logits, mut sampler) = (
        inputs.values(&[301])?,
        LogitsProcessor::new(0, Some(0.5), Some(0.9)),
    );
    let token = |_| Tensor::new(&[sampler.sample(&logits)?], &inputs.device);
    (0..3).map(token).collect()
}
