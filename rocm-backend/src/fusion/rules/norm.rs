//! `x / sqrt(mean(x²) + epsilon)` in f32 is an RMS norm, or after `x - mean(x)` a layer norm.

use super::affine;
use super::spelled::{before, by_row, reduces, shared_source, Placed};
use crate::fusion::Window;
use crate::{Binary, DType, Kind, Normalize, Op, Reduction, Unary, View};
use arrayvec::ArrayVec;

/// A norm's kernel gives a row to one block, which for longer ones would leave the GPU idle.
const LONGEST_ROW: usize = 1 << 18;

/// If the op ends the mean of each row of `rows`, the place of the sum.
fn mean_of(window: &Window, mean: Placed, rows: &View) -> Option<usize> {
    let length = *rows.dims.last()?;
    let sum = before(window, mean).filter(|sum| reduces(sum.1, Reduction::Sum, rows))?;
    (affine(mean.1)? == [(1.0 / length as f64) as f32, 0.0]).then_some(sum.0)
}

pub fn apply(window: &mut Window, at: usize) -> Option<()> {
    let divide = window.op(at).filter(|op| op.output.dtype == DType::F32)?;
    let (rows, root) = by_row(window, (at, divide), Binary::Div)?;
    let shifted = before(window, root)?;
    let mean = before(window, shifted)?;
    let sum = before(window, mean)?;
    let square = before(window, sum)?;
    let [one, epsilon] = affine(shifted.1)?;
    let matches = matches!(root.1.kind, Kind::Unary(Unary::Sqrt, _))
        && matches!(square.1.kind, Kind::Unary(Unary::Sqr, _))
        && square.1.inputs[0] == *rows
        && one == 1.0
        && rows.dims[rows.rank() - 1] <= LONGEST_ROW;
    mean_of(window, mean, &sum.1.inputs[0]).filter(|_| matches)?;

    let mut absorbed: ArrayVec<usize, 8> = [root, shifted, mean, sum, square]
        .iter()
        .map(|op| op.0)
        .collect();
    let centring = shared_source(window, rows, square.0).and_then(|subtract| {
        let (raw, mean) = by_row(window, subtract, Binary::Sub)?;
        Some((raw, [subtract.0, mean.0, mean_of(window, mean, raw)?]))
    });
    let (name, op, rows) = match centring {
        Some((raw, places)) => {
            absorbed.extend(places);
            ("layer-norm", Normalize::LayerNorm, raw)
        }
        None => ("rms-norm", Normalize::RmsNorm, rows),
    };
    let fused = Op::new(
        name,
        Kind::Normalize { op, epsilon },
        [rows.clone()],
        divide.output.clone(),
    );
    window.replace(at, fused, &absorbed)
}
