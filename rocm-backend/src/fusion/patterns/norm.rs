//! `x / sqrt(mean(x²) + epsilon)` in f32 is an RMS norm, or after `x - mean(x)` a layer norm.

use super::decomposed::{affine, before, by_row, reduces, shared_source};
use crate::fusion::graph::{fused, Graph, Placed, Value, View};
use crate::ir::alias::seen_through;
use crate::ir::{
    is_pointwise_float, product, Binary, DType, Kind, Normalize, Reduction, Scalar, Size, Symbol,
    Unary,
};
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

    let mut absorbed: ArrayVec<usize, 8> = [root, shifted, mean, sum, square]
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
    if rows.dims[rows.rank() - 1] > graph.target.tuning.general.max_fused_norm_row {
        let subtract = centring.map(|(_, [subtract, ..])| subtract);
        return by_moments(graph, (name, op, epsilon), at, subtract, &absorbed);
    }
    let (kind, inputs) = (Kind::Normalize(op, epsilon), vec![rows.clone()]);
    graph.replace(
        at,
        fused(name, kind, inputs, divide.output.clone()),
        &absorbed,
    )
}

/// For rows too long for one block. One op finds their moments, and the subtraction and the
/// division stay elementwise ops, so they fuse with those around them.
fn by_moments(
    graph: &mut Graph,
    (name, norm, epsilon): (&'static str, Normalize, Scalar<Symbol>),
    divide: usize,
    subtract: Option<usize>,
    absorbed: &[usize],
) -> Option<()> {
    let first = absorbed.iter().copied().min()?;
    let mut src = graph.op(subtract.unwrap_or(divide))?.inputs[0].clone();
    let dims = src.dims.clone();
    let (&length, outer) = dims.split_last()?;
    // It reads the rows in the place of the first op, and from before their cast if it can.
    let is_unchanged = |view: &View| graph.writers(view).iter().all(|&at| at < first);
    let cast = (graph.maker(&src, first)).filter(|(_, op)| matches!(op.kind, Kind::Cast));
    let before_cast = cast.and_then(|(at, cast)| {
        let is_same = graph
            .writers(&cast.inputs[0])
            .iter()
            .all(|&writer| writer < at);
        seen_through(&src, &cast.inputs[0]).filter(|view| is_same && is_pointwise_float(view))
    });
    (is_unchanged(&src) && suits_pointwise(&src, graph.target)).then_some(())?;
    src = before_cast.filter(View::is_contiguous).unwrap_or(src);

    // The first op's result is a temporary that nothing needs any more.
    let rows = product(outer);
    let buffer = Value {
        bytes: rows * 2 * DType::F32.size(),
        ..graph.op(first)?.output.buffer
    };
    let moments = View::contiguous(buffer, DType::F32, Symbol::ZERO, &[rows, 2.into()]);
    let with_column = |at: usize, column: usize, binary| {
        let mut values = moments.reshaped(&[outer, &[2.into()]].concat());
        values = values.narrowed(outer.len(), column.into(), length);
        values.strides[outer.len()] = Symbol::ZERO;
        let mut op = graph.op(at)?.clone();
        (op.kind, op.inputs[1]) = (Kind::Binary(binary), values);
        Some((at, op))
    };
    let mut ops = vec![with_column(divide, 1, Binary::Mul)?];
    ops.extend(subtract.and_then(|at| with_column(at, 0, Binary::Sub)));
    ops.push((
        first,
        fused(name, Kind::Moments(norm, epsilon), vec![src], moments),
    ));
    graph.rewrite(ops)?;
    for &at in absorbed
        .iter()
        .filter(|&&at| at != first && Some(at) != subtract)
    {
        graph.remove(at);
    }
    Some(())
}
