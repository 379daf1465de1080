//! The steps of norms and softmaxes that are spelled out in primitive ops.

use crate::fusion::Window;
use crate::{Binary, Kind, Op, Reduction, View};

/// An op, and its place in the window.
pub type Placed<'a> = (usize, &'a Op);

/// For `rows op one_value_a_row`: the rows, and the op that makes the values for it alone.
pub fn by_row<'a>(
    window: &'a Window,
    (at, op): Placed<'a>,
    binary: Binary,
) -> Option<(&'a View, Placed<'a>)> {
    let (Kind::Binary(found), [rows, values]) = (op.kind, &op.inputs[..]) else {
        return None;
    };
    let last = rows.rank().checked_sub(1).filter(|_| found == binary)?;
    let source = window.source(values, at)?;
    let once = values.restrided(&values.dims[..last], &values.strides[..last]);
    (values.strides[last] == 0 && once.is_whole()).then_some((rows, source))
}

/// Whether the op reduces each row of `rows`.
pub fn reduces(op: &Op, reduction: Reduction, rows: &View) -> bool {
    let last = rows.rank() - 1;
    matches!(op.kind, Kind::Reduce(found) if found == reduction)
        && op.inputs[0] == *rows
        && op.output.dims[..last] == rows.dims[..last]
        && op.output.dims[last] == 1
}

/// The op that makes this one's only input for it alone.
pub fn before<'a>(window: &'a Window, (at, op): Placed<'a>) -> Option<Placed<'a>> {
    window.exact_source(op.inputs.first()?, at)
}

/// The op that makes `rows` for just two readers, one of which is at `reader`.
pub fn shared_source<'a>(window: &'a Window, rows: &'a View, reader: usize) -> Option<Placed<'a>> {
    let source = window.source_for(2, rows, reader);
    source.filter(|(_, op)| rows.is_whole() && rows.dims == op.output.dims)
}
