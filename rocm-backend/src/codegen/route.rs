//! How a result gets from the op that makes it to one that reads it, within a generated kernel.

use crate::ir::span::{collapse, collapsed, Span, Spans};
use crate::ir::{Size, Storage, View};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// It was made before the launch.
    Memory,
    /// Each lane has the elements that it needs, from the op with this number.
    Registers(usize),
    /// The same for a row of one element, which every lane has.
    Scalar(usize),
    /// Through the team's shared memory.
    Shared,
}

/// The view's dimensions: those that count `rows` equal parts of it, and those within one part.
fn split<N: Size, B: Storage<Size = N>>(view: &View<B>, rows: N) -> Option<[Spans<1, N>; 2]> {
    let (mut outer, mut inner) = (collapsed(view), Spans::new());
    let mut left = (view.count().is_multiple_of(rows)).then(|| view.count() / rows)?;
    while left > 1 {
        let span = outer.pop()?;
        if left.is_multiple_of(span.size) {
            inner.insert(0, span);
            left = left / span.size;
            continue;
        }
        span.size.is_multiple_of(left).then_some(())?;
        inner.insert(0, Span { size: left, ..span });
        outer.push(Span {
            size: span.size / left,
            strides: [span.strides[0] * left],
        });
        break;
    }
    Some([collapse(outer), inner])
}

/// Of the view's buffer.
pub fn elements<B: Storage>(view: &View<B>) -> B::Size {
    view.buffer.bytes() / view.dtype.size()
}

/// Whether each of `rows` parts of the view lies in the same part of its buffer.
pub fn is_row_local<N: Size, B: Storage<Size = N>>(view: &View<B>, rows: N) -> bool {
    let (pitch, Some([outer, inner])) = (elements(view) / rows, split(view, rows)) else {
        return false;
    };
    let reach = |last: N, span: &Span<1, N>| last + (span.size - 1) * span.strides[0];
    elements(view).is_multiple_of(rows)
        && outer.iter().all(|span| span.strides[0] == pitch)
        && outer.len() <= 1
        && inner.iter().fold(view.offset, reach) < pitch
}

/// Whether each of `rows` parts of the view is all of its buffer, in order.
pub fn repeats_whole<N: Size, B: Storage<Size = N>>(view: &View<B>, rows: N) -> bool {
    split(view, rows).is_some_and(|[outer, inner]| {
        outer.iter().all(|span| span.strides[0] == 0)
            && matches!(inner[..], [all] if all.size == elements(view) && all.strides[0] == 1)
    })
}
