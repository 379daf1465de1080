//! `x / sqrt(mean(x²) + epsilon)` in f32 is an RMS norm, or after `x - mean(x)` a layer norm.

use super::decomposed::{affine, before, by_row, reduces, shared_source};
use crate::fusion::graph::{fused, Graph, Placed, View};
use crate::ir::alias::seen_through;
use crate::ir::{is_pointwise_float, Binary, DType, Expr, Kind, Normalize, Reduction, Scalar, Unary};
use crate::lower::suits_pointwise;
use arrayvec::ArrayVec;

/// If the op ends the mean of each row of `rows`, the place of the sum.
fn mean_of(graph: &Graph, mean: Placed, rows: &View) -> Option<usize> {
    let length = *rows.dims.last()?;
    let sum = before(graph, mean).filter(|sum| reduces(sum.1, Reduction::Sum, rows))?;
    let [factor, addend] = affine(mean.1)?;
    (factor == Scalar::reciprocal_of(length) && addend.is_zero()).then_some(sum.0)
}

pub fn apply(graph: &mut Graph, at: usize) -> Option<()> {
    let divide = graph.op(at).filter(|op| op.output.dtype == DType::F32)?;
    let (rows, root) = by_row(graph, (at, divide), Binary::Div)?;
    let shifted = before(graph, root)?;
    let mean = before(graph, shifted)?;
    let sum = before(graph, mean)?;
    let square = before(graph, sum)?;
    let [one, epsilon] = affine(shifted.1)?;
    let matches = matches!(root.1.kind, Kind::Unary(Unary::Sqrt, _))
        && matches!(square.1.kind, Kind::Unary(Unary::Sqr, _))
        && square.1.inputs[0] == *rows
        && one == Scalar::constant(1.0);
    mean_of(graph, mean, &sum.1.inputs[0]).filter(|_| matches)?;

    let mut absorbed: ArrayVec<usize, 9> = [root, shifted, mean, sum, square]
        .iter()
        .map(|op| op.0)
        .collect();
    let centring = shared_source(graph, rows, square.0).and_then(|subtract| {
        let (raw, mean) = by_row(graph, subtract, Binary::Sub)?;
        Some((raw, [subtract.0, mean.0, mean_of(graph, mean, raw)?]))
    });
    let (name, op, rows) = match centring {
        Some((raw, places)) => {
            absorbed.extend(places);
            ("layer-norm", Normalize::LayerNorm, raw)
        }
        None => ("rms-norm", Normalize::RmsNorm, rows),
    };
    let (mut kind, mut rows) = (Kind::Normalize(op, epsilon), rows.clone());
    if rows.dims[rows.rank() - 1] > graph.target.tuning.general.max_fused_norm_row {
        suits_pointwise(&rows, graph.target).then_some(())?;
        kind = Kind::LongNorm(op, epsilon, Expr::IDENTITY);
        // The cast comes before the first of the two ops that read the rows.
        let first = absorbed.iter().copied().min()?;
        let cast = (graph.source_for(2, &rows, first)).filter(|(_, op)| matches!(op.kind, Kind::Cast));
        if let Some((place, halves)) = cast.and_then(|(place, cast)| {
            let halves = seen_through(&rows, &cast.inputs[0]).filter(is_pointwise_float)?;
            Some((place, halves)).filter(|(_, halves)| halves.is_contiguous())
        }) {
            absorbed.push(place);
            rows = halves;
        }
    }
    graph.replace(
        at,
        fused(name, kind, vec![rows], divide.output.clone()),
        &absorbed,
    )
}
