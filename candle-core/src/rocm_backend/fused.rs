//! candle-nn's fused ops, which need the storage's insides. Not a stable API.

use super::RocmStorage;
use crate::{Layout, Result, Shape};
use rocm_backend::{Kind, Normalize, Operand, Rope, Unary};

pub use super::experts::{moe_gemm, moe_gemm_gguf};

type Output = Result<(RocmStorage, Shape)>;

pub fn sigmoid(src: &RocmStorage, layout: &Layout) -> Output {
    Ok((
        src.unary("sigmoid", Unary::Sigmoid, [0.0; 2], layout)?,
        layout.shape().clone(),
    ))
}

pub fn softmax_last_dim(src: &RocmStorage, layout: &Layout) -> Output {
    let (name, kind) = ("softmax", Kind::Normalize(Normalize::Softmax, 0f32.into()));
    same_shape(name, kind, &[src.operand(layout, name)?], src, layout)
}

pub fn rms_norm(
    src: &RocmStorage,
    layout: &Layout,
    scale: &RocmStorage,
    scale_layout: &Layout,
    epsilon: f32,
) -> Output {
    let (name, kind) = (
        "rms-norm",
        Kind::Normalize(Normalize::RmsNorm, epsilon.into()),
    );
    same_shape(
        name,
        kind,
        &[
            src.operand(layout, name)?,
            scale.operand(scale_layout, name)?,
        ],
        src,
        layout,
    )
}

pub fn layer_norm(
    src: &RocmStorage,
    layout: &Layout,
    scale: &RocmStorage,
    scale_layout: &Layout,
    bias: &RocmStorage,
    bias_layout: &Layout,
    epsilon: f32,
) -> Output {
    let (name, kind) = (
        "layer-norm",
        Kind::Normalize(Normalize::LayerNorm, epsilon.into()),
    );
    let inputs = [
        src.operand(layout, name)?,
        scale.operand(scale_layout, name)?,
        bias.operand(bias_layout, name)?,
    ];
    same_shape(name, kind, &inputs, src, layout)
}

macro_rules! rope {
    ($function:ident, $pairs:expr, time = $time:literal) => {
        pub fn $function(
            src: &RocmStorage,
            layout: &Layout,
            cos: &RocmStorage,
            cos_layout: &Layout,
            sin: &RocmStorage,
            sin_layout: &Layout,
        ) -> Output {
            let name = stringify!($function);
            let of_cos = Angles::new(cos_layout, layout, $time)?;
            let of_sin = Angles::new(sin_layout, layout, $time)?;
            let inputs = [
                src.operand(layout, name)?,
                of_cos.of(cos.operand(cos_layout, name)?),
                of_sin.of(sin.operand(sin_layout, name)?),
            ];
            same_shape(name, Kind::Rope($pairs), &inputs, src, layout)
        }
    };
}

rope!(rope, Rope::NeoX, time = 2);
rope!(rope_i, Rope::Interleaved, time = 2);
rope!(rope_thd, Rope::NeoX, time = 1);

/// How a table, (time, pair) or (batch, time, pair), is spread over heads.
struct Angles {
    dims: [usize; 4],
    strides: [usize; 4],
}

impl Angles {
    /// `time` is the dimension of `heads` that counts positions.
    #[inline]
    fn new(table: &Layout, heads: &Layout, time: usize) -> Result<Self> {
        let mut dims: [usize; 4] = heads.shape().dims4()?.into();
        let mut strides = [0; 4];
        match (table.dims(), table.stride()) {
            (&[positions, pairs], &[outer, inner]) if positions >= dims[time] => {
                (dims[3], strides[time], strides[3]) = (pairs, outer, inner);
            }
            (&[batch, positions, pairs], &[by_batch, outer, inner]) if positions >= dims[time] => {
                (dims[0], dims[3]) = (batch, pairs);
                (strides[0], strides[time], strides[3]) = (by_batch, outer, inner);
            }
            (table, _) => {
                crate::bail!(
                    "rope: a table of shape {table:?} does not fit heads of shape {dims:?}"
                )
            }
        }
        Ok(Self { dims, strides })
    }

    #[inline]
    fn of<'a>(&'a self, table: Operand<'a>) -> Operand<'a> {
        Operand {
            dims: &self.dims,
            strides: Some(&self.strides),
            ..table
        }
    }
}

fn same_shape(
    name: &'static str,
    kind: Kind,
    inputs: &[Operand],
    src: &RocmStorage,
    layout: &Layout,
) -> Output {
    Ok((
        src.device
            .produce(name, &kind, inputs, src.dtype, layout.dims())?,
        layout.shape().clone(),
    ))
}
