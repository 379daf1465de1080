//! The ops on ordinary tensors, each with one small case.

use crate::table::{Row, Table};
use anyhow::Context;
use candle_core::DType::{self, *};
use candle_core::{Device, Result, Tensor};
use candle_nn::{moe, ops, rotary_emb};
use std::cell::Cell;
use test_support::judge::{cast, close, equal, refused};
use test_support::{gpu, DTYPES, INTEGERS};

const MATRIX: &[usize] = &[3, 4];
const IMAGE: &[usize] = &[1, 1, 4, 4];

/// Gives an op the same values on both devices: in `dtype` on the GPU, and in f64 on the CPU.
struct Inputs<'a> {
    dtype: DType,
    device: &'a Device,
    drawn: Cell<usize>,
}

impl Inputs<'_> {
    fn widened(&self, dtype: DType) -> DType {
        match self.device {
            Device::Cpu => F64,
            _ => dtype,
        }
    }

    /// From 1 to 7 plus `shift`, and half of that for floats. Any seven in a row differ.
    fn values(&self, dtype: DType, dims: &[usize], shift: f64) -> Result<Tensor> {
        let first = self.drawn.replace(self.drawn.get() + 2);
        let unit = if dtype.is_int() { 1. } else { 0.5 };
        let value = |index| (((first + 3 * index) % 7 + 1) as f64 + shift) * unit;
        let values = Tensor::from_iter((0..dims.iter().product()).map(value), &Device::Cpu)?;
        let rounded = values.reshape(dims)?.to_dtype(dtype)?;
        cast(&rounded, self.widened(dtype))?.to_device(self.device)
    }

    fn positive(&self, dims: &[usize]) -> Result<Tensor> {
        self.values(self.dtype, dims, 0.)
    }

    /// Some are negative, if the dtype has a sign.
    fn any(&self, dims: &[usize]) -> Result<Tensor> {
        let shift = if matches!(self.dtype, U8 | U32) {
            -1.
        } else {
            -4.
        };
        self.values(self.dtype, dims, shift)
    }

    /// Counts down from 2 to 0, over and over. The CPU takes few types of ids.
    fn ids(&self, dtype: DType, dims: &[usize]) -> Result<Tensor> {
        let ids = (0..dims.iter().product::<usize>() as u32).map(|index| 2 - index % 3);
        let ids = Tensor::from_iter(ids, &Device::Cpu)?.reshape(dims)?;
        let dtype = if self.device.is_cpu() { U32 } else { dtype };
        ids.to_dtype(dtype)?.to_device(self.device)
    }
}

struct Op {
    name: String,
    kernels: String,
    run: Box<Run>,
}

type Run = dyn Fn(&Inputs) -> Result<Tensor>;

fn op(name: &str, kernels: &str, run: impl Fn(&Inputs) -> Result<Tensor> + 'static) -> Op {
    let (name, kernels, run) = (name.to_owned(), kernels.to_owned(), Box::new(run));
    Op { name, kernels, run }
}

pub fn table() -> anyhow::Result<Table> {
    let mut rows = Vec::new();
    let families = [
        elementwise,
        casts,
        copies,
        along_rows,
        indexing,
        images,
        matmuls,
    ];
    for Op { name, kernels, run } in families.iter().flat_map(|family| family()) {
        let runs =
            DTYPES.map(|dtype| runs(&run, dtype).with_context(|| format!("{name} in {dtype:?}")));
        rows.push(Row {
            runs: runs.into_iter().collect::<anyhow::Result<_>>()?,
            op: name,
            kernels,
        });
    }
    let name = |dtype: DType| dtype.as_str().to_owned();
    Ok(Table {
        types: DTYPES.map(name).into(),
        template_types: [F16, BF16].map(name).into(),
        rows,
    })
}

/// A wrong result is an error, and so is a refusal for any cause but the dtype.
fn runs(run: &Run, dtype: DType) -> anyhow::Result<bool> {
    let on = |device| {
        let drawn = Cell::new(0);
        run(&Inputs {
            dtype,
            device,
            drawn,
        })
    };
    let got = match on(gpu()) {
        Ok(got) => got,
        refusal => return refused(refusal, dtype.as_str()).map(|()| false),
    };
    let want = on(&Device::Cpu).context("on the CPU")?;
    match want.dtype() {
        F64 if dtype.is_float() => close(&got, dtype, &want, &want.abs()?.max_all()?)?,
        F64 => equal(&got, dtype, &want)?,
        mask_or_positions => equal(&got, mask_or_positions, &want)?,
    }
    Ok(true)
}

/// An op for each of `Tensor`'s methods, whose kernel has the method's name after a prefix.
macro_rules! methods {
    ($prefix:literal, [$($method:ident),*], |$i:ident| $arguments:tt) => {
        [$(op(
            concat!("`", stringify!($method), "`"),
            concat!($prefix, stringify!($method), "_*"),
            |$i| Tensor::$method $arguments,
        )),*]
    };
}

#[rustfmt::skip]
fn elementwise() -> Vec<Op> {
    let mut all = Vec::new();
    all.extend(methods!("u", [abs, ceil, floor, relu, round, sign], |i| (&i.any(MATRIX)?)));
    all.extend(methods!("u", [cos, erf, exp, gelu, gelu_erf, neg, silu, sin, sqr, tanh], |i| (&i.any(MATRIX)?)));
    all.extend(methods!("u", [log, recip, sqrt], |i| (&i.positive(MATRIX)?)));
    all.extend(methods!("u", [elu, powf], |i| (&i.any(MATRIX)?, 3.)));
    all.push(op("`sigmoid`", "usigmoid_*", |i| ops::sigmoid(&i.any(MATRIX)?)));
    all.extend(methods!("", [affine], |i| (&i.any(MATRIX)?, 2., 3.)));
    all.extend(methods!("b", [add, mul, div, minimum, maximum], |i| (&i.any(MATRIX)?, &i.positive(MATRIX)?)));
    all.extend(methods!("b", [sub], |i| (&i.values(i.dtype, MATRIX, 7.)?, &i.positive(MATRIX)?)));
    // The transpose makes some elements equal, some less and some greater.
    all.extend(methods!("", [eq, ne, lt, le, gt, ge], |i| (&i.positive(&[4, 4])?, &i.positive(&[4, 4])?.t()?)));
    all.extend(INTEGERS.map(|mask| op(
        &format!("`where_cond` by {}", mask.as_str()),
        &format!("where_{}_*", mask.as_str()),
        move |i| i.ids(mask, MATRIX)?.where_cond(&i.any(MATRIX)?, &i.any(MATRIX)?),
    )));
    all
}

fn casts() -> Vec<Op> {
    let from = |source: DType| {
        let name = format!("`to_dtype` from {}", source.as_str());
        op(&name, &format!("cast_{}_*", source.as_str()), move |i| {
            i.values(source, MATRIX, 0.)?.to_dtype(i.widened(i.dtype))
        })
    };
    DTYPES.map(from).into()
}

#[rustfmt::skip]
fn copies() -> Vec<Op> {
    vec![
        op("`contiguous`", "ucopy_*", |i| i.any(MATRIX)?.t()?.contiguous()),
        op("`cat`", "copy2d_*", |i| Tensor::cat(&[i.any(MATRIX)?, i.any(MATRIX)?], 1)),
        op("`ones`", "fill_*", |i| Tensor::ones(MATRIX, i.widened(i.dtype), i.device)),
        op("`const_set`", "const_set_*", |i| {
            let whole = i.any(MATRIX)?;
            whole.narrow(1, 1, 2)?.one_set().map(|()| whole)
        }),
    ]
}

/// The CPU's fused norms do not take f64.
#[rustfmt::skip]
fn along_rows() -> Vec<Op> {
    let rope = |name, kernels, rope: fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>| {
        op(name, kernels, move |i| rope(&i.any(&[1, 3, 3, 4])?, &i.any(&[3, 2])?, &i.any(&[3, 2])?))
    };
    let mut all = vec![op("`sum`", "sum_* fast_sum_* fast_sum_small_*", |i| i.any(MATRIX)?.sum(1))];
    all.extend(methods!("fast_", [min, max, argmin, argmax], |i| (&i.any(MATRIX)?, 1)));
    all.extend([
        op("`arg_sort_last_dim`", "asort_asc_* asort_desc_*", |i| {
            let x = i.any(MATRIX)?;
            Tensor::cat(&[x.arg_sort_last_dim(true)?, x.arg_sort_last_dim(false)?], 0)
        }),
        op("`softmax_last_dim`", "softmax_*", |i| ops::softmax_last_dim(&i.any(MATRIX)?)),
        op("`rms_norm`", "rmsnorm_*", |i| {
            let norm = if i.device.is_cpu() { ops::rms_norm_slow } else { ops::rms_norm };
            norm(&i.any(MATRIX)?, &i.any(&[4])?, 0.25)
        }),
        op("`layer_norm`", "layernorm_*", |i| {
            let norm = if i.device.is_cpu() { ops::layer_norm_slow } else { ops::layer_norm };
            norm(&i.any(MATRIX)?, &i.any(&[4])?, &i.any(&[4])?, 0.25)
        }),
        rope("`rope`", "rope_*", rotary_emb::rope),
        rope("`rope_i`", "rope_i_*", rotary_emb::rope_i),
        rope("`rope_thd`", "rope_thd_*", rotary_emb::rope_thd),
    ]);
    all
}

#[rustfmt::skip]
fn indexing() -> Vec<Op> {
    type WithIds = fn(&Inputs, DType) -> Result<Tensor>;
    let ops: [(&str, &str, WithIds); 5] = [
        ("index_select", "is", |i, ids| i.any(MATRIX)?.index_select(&i.ids(ids, &[5])?, 0)),
        ("gather", "gather", |i, ids| i.any(MATRIX)?.gather(&i.ids(ids, MATRIX)?, 1)),
        ("index_add", "ia", |i, ids| i.any(MATRIX)?.index_add(&i.ids(ids, &[4])?, &i.any(MATRIX)?, 1)),
        ("scatter_add", "sa", |i, ids| i.any(MATRIX)?.scatter_add(&i.ids(ids, MATRIX)?, &i.any(MATRIX)?, 1)),
        ("scatter", "s", |i, ids| i.any(MATRIX)?.scatter(&i.ids(ids, MATRIX)?, &i.any(MATRIX)?, 1)),
    ];
    let by = |ids: DType| ops.map(|(name, kernel, run)| op(
        &format!("`{name}` by {}", ids.as_str()),
        &format!("{kernel}_{}_*", ids.as_str()),
        move |i| run(i, ids),
    ));
    INTEGERS.into_iter().flat_map(by).collect()
}

#[rustfmt::skip]
fn images() -> Vec<Op> {
    vec![
        op("`conv1d`", "conv1d_* im2col1d_*", |i| i.any(&[1, 2, 5])?.conv1d(&i.any(&[2, 2, 2])?, 1, 1, 1, 1)),
        op("`conv2d`", "conv2d_* im2col_*", |i| i.any(IMAGE)?.conv2d(&i.any(&[2, 1, 2, 2])?, 1, 1, 1, 1)),
        op("`conv_transpose1d`", "conv_transpose1d_* col2im1d_*", |i| {
            i.any(&[1, 2, 5])?.conv_transpose1d(&i.any(&[2, 2, 2])?, 0, 0, 1, 1, 1)
        }),
        op("`conv_transpose2d`", "conv_transpose2d_*", |i| {
            i.any(IMAGE)?.conv_transpose2d(&i.any(&[1, 2, 2, 2])?, 0, 0, 1, 1)
        }),
        op("`avg_pool2d`", "avg_pool2d_*", |i| i.any(IMAGE)?.avg_pool2d(2)),
        op("`max_pool2d`", "max_pool2d_*", |i| i.any(IMAGE)?.max_pool2d(2)),
        op("`upsample_nearest2d`", "upsample_nearest2d_*", |i| i.any(IMAGE)?.upsample_nearest2d(8, 8)),
        op("`upsample_bilinear2d`", "upsample_bilinear2d_*", |i| i.any(IMAGE)?.upsample_bilinear2d(8, 8, false)),
    ]
}

fn matmuls() -> Vec<Op> {
    let moe_kernels =
        "moe_gemm_grouped_kernel count_tokens_per_expert_kernel expert_prefix_sum_kernel";
    vec![
        op("`matmul`", "", |i| i.any(MATRIX)?.matmul(&i.any(&[4, 5])?)),
        op("`moe_gemm`", moe_kernels, |i| {
            let (x, weights, ids) = (i.any(&[3, 8])?, i.any(&[3, 5, 8])?, i.ids(U32, &[3])?);
            if i.device.is_cpu() {
                return weights
                    .index_select(&ids, 0)?
                    .matmul(&x.unsqueeze(2)?)?
                    .squeeze(2);
            }
            let (experts, slots) = ids.sort_last_dim(true)?;
            moe::moe_gemm(&x, &weights, &None, &slots, &experts, 1, true)
        }),
    ]
}
