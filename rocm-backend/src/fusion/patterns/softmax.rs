//! max, subtract, exp, sum and divide along the last dimension are a softmax.

use super::decomposed::{before, by_row, reduces, shared_source};
use crate::fusion::graph::{fused, Graph};
use crate::ir::{is_pointwise_float, Binary, Kind, Normalize, Reduction, Scalar, Unary};

pub fn apply(graph: &mut Graph, at: usize) -> Option<()> {
    let divide = graph.op(at)?;
    let (powers, sum) = by_row(graph, (at, divide), Binary::Div)?;
    let exp = shared_source(graph, powers, sum.0)?;
    let subtract = before(graph, exp)?;
    let (rows, max) = by_row(graph, subtract, Binary::Sub)?;
    let matches = matches!(exp.1.kind, Kind::Unary(Unary::Exp, _))
        && reduces(sum.1, Reduction::Sum, powers)
        && reduces(max.1, Reduction::Max, rows)
        && is_pointwise_float(rows);
    let kind = Kind::Normalize(Normalize::Softmax, Scalar::constant(0.0));
    let fused =
        matches.then(|| fused("softmax", kind, vec![rows.clone()], divide.output.clone()))?;
    graph.replace(at, fused, &[max.0, subtract.0, exp.0, sum.0])
}
