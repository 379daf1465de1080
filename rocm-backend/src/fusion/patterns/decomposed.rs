//! The primitive ops into which models decompose norms, softmaxes and attention.

use crate::fusion::graph::{Graph, Op, Placed, View};
use crate::ir::{is_pointwise_float, Binary, Kind, Reduction, Scalar, Symbol, Unary};

/// The factor and addend, if the op is `affine`.
pub fn affine(op: &Op) -> Option<[Scalar<Symbol>; 2]> {
    match op.kind {
        Kind::Unary(Unary::Affine, scalars) if is_pointwise_float(&op.output) => Some(scalars),
        _ => None,
    }
}

/// The factor, if the op only multiplies by a positive number.
pub fn scaling(op: &Op) -> Option<Scalar<Symbol>> {
    let [factor, addend] = affine(op)?;
    (addend.is_zero() && factor.is_normal() && factor.is_sign_positive()).then_some(factor)
}

/// For `rows op one_value_a_row`: the rows, and the op that makes the values for it alone.
pub fn by_row<'a>(
    graph: &'a Graph,
    (at, op): Placed<'a>,
    binary: Binary,
) -> Option<(&'a View, Placed<'a>)> {
    let (Kind::Binary(found), [rows, values]) = (op.kind, &op.inputs[..]) else {
        return None;
    };
    let last = rows.rank().checked_sub(1).filter(|_| found == binary)?;
    let source = graph.source(values, at)?;
    let once = values.restrided(&values.dims[..last], &values.strides[..last]);
    (values.strides[last] == 0 && once.is_whole()).then_some((rows, source))
}

/// Whether the op reduces each row of `rows`.
pub fn reduces(op: &Op, reduction: Reduction, rows: &View) -> bool {
    let last = rows.rank().saturating_sub(1);
    matches!(op.kind, Kind::Reduce(found) if found == reduction)
        && rows.rank() > 0
        && op.inputs[0] == *rows
        && op.output.dims[..last] == rows.dims[..last]
        && op.output.dims[last] == 1
}

/// The op that makes this one's only input for it alone.
pub fn before<'a>(graph: &'a Graph, (at, op): Placed<'a>) -> Option<Placed<'a>> {
    graph.exact_source(op.inputs.first()?, at)
}

/// The op that makes `rows` for just two readers, one of which is at `reader`.
pub fn shared_source<'a>(graph: &'a Graph, rows: &'a View, reader: usize) -> Option<Placed<'a>> {
    let source = graph.source_for(2, rows, reader);
    source.filter(|(_, op)| rows.is_whole() && rows.dims == op.output.dims)
}
