//! candle-nn's fused ops, which need the storage's insides. Not a stable API.

use super::RocmStorage;
use crate::{Layout, Result, Shape};
use rocm_backend::{Kind, Normalize, Rope, Unary, View};

pub use super::quantized_ops::{moe_gemm, moe_gemm_gguf};

type Output = Result<(RocmStorage, Shape)>;

pub fn sigmoid(src: &RocmStorage, layout: &Layout) -> Output {
    Ok((
        src.unary("sigmoid", Unary::Sigmoid, [0.0; 2], layout)?,
        layout.shape().clone(),
    ))
}

pub fn softmax_last_dim(src: &RocmStorage, layout: &Layout) -> Output {
    let (name, kind) = (
        "softmax",
        Kind::Normalize {
            op: Normalize::Softmax,
            epsilon: 0.0,
        },
    );
    same_shape(name, kind, [src.view(layout, name)?], src, layout)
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
        Kind::Normalize {
            op: Normalize::RmsNorm,
            epsilon,
        },
    );
    same_shape(
        name,
        kind,
        [src.view(layout, name)?, scale.view(scale_layout, name)?],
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
        Kind::Normalize {
            op: Normalize::LayerNorm,
            epsilon,
        },
    );
    let inputs = [
        src.view(layout, name)?,
        scale.view(scale_layout, name)?,
        bias.view(bias_layout, name)?,
    ];
    same_shape(name, kind, inputs, src, layout)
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
            let table = |storage: &RocmStorage, its_layout| {
                angles(storage.view(its_layout, name)?, layout, $time)
            };
            let inputs = [
                src.view(layout, name)?,
                table(cos, cos_layout)?,
                table(sin, sin_layout)?,
            ];
            same_shape(name, Kind::Rope($pairs), inputs, src, layout)
        }
    };
}

rope!(rope, Rope::NeoX, time = 2);
rope!(rope_i, Rope::Interleaved, time = 2);
rope!(rope_thd, Rope::NeoX, time = 1);

/// Spreads a table, (time, pair) or (batch, time, pair), over heads whose time is dimension `time`.
fn angles(table: View, heads: &Layout, time: usize) -> Result<View> {
    let dims: [usize; 4] = heads.shape().dims4()?.into();
    let table = if table.rank() == 2 {
        table.repeated(0, dims[0])
    } else {
        table
    };
    if table.rank() != 3 || table.dims[1] < dims[time] {
        crate::bail!(
            "rope: a table of shape {:?} does not fit heads of shape {dims:?}",
            table.dims
        )
    }
    Ok(table
        .narrowed(1, 0, dims[time])
        .repeated(3 - time, dims[3 - time]))
}

fn same_shape<const N: usize>(
    name: &'static str,
    kind: Kind,
    inputs: [View; N],
    src: &RocmStorage,
    layout: &Layout,
) -> Output {
    Ok((
        src.device
            .produce(name, kind, inputs, src.dtype, layout.dims())?,
        layout.shape().clone(),
    ))
}
