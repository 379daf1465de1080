//! The dimensions of views that share a shape, collapsed to as few as can describe them.

use super::size::Size;
use super::view::{Dims, Storage, View};
use smallvec::SmallVec;

/// One dimension: its size, and each of `K` operands' stride.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span<const K: usize, N = usize> {
    pub size: N,
    pub strides: [N; K],
}

/// Outermost first.
pub type Spans<const K: usize, N = usize> = SmallVec<[Span<K, N>; 6]>;

/// Drops dimensions of size 1, and merges neighbours that every operand steps through evenly.
#[inline]
pub fn collapse<const K: usize, N: Size>(
    spans: impl IntoIterator<Item = Span<K, N>>,
) -> Spans<K, N> {
    let mut collapsed = Spans::<K, N>::new();
    for span in spans.into_iter().filter(|span| span.size != 1) {
        let is_next = |outer: &Span<K, N>| {
            (0..K).all(|k| outer.strides[k] == span.strides[k].saturating_mul(span.size))
        };
        match collapsed.last_mut() {
            Some(outer) if is_next(outer) => {
                outer.size = outer.size * span.size;
                outer.strides = span.strides;
            }
            _ => collapsed.push(span),
        }
    }
    collapsed
}

/// The first `rank` dimensions of views that agree on them.
#[inline]
pub fn spans_of<'a, const K: usize, B: Storage>(
    views: [&'a View<B>; K],
    rank: usize,
) -> impl Iterator<Item = Span<K, B::Size>> + 'a {
    let (dims, strides) = (
        &views[0].dims[..rank],
        views.map(|view| &view.strides[..rank]),
    );
    (0..rank).map(move |dim| Span {
        size: dims[dim],
        strides: std::array::from_fn(|operand| strides[operand][dim]),
    })
}

/// The collapsed dimensions of one view.
#[inline]
pub fn collapsed<B: Storage>(view: &View<B>) -> Spans<1, B::Size> {
    collapse(spans_of([view], view.rank()))
}

/// The sizes of `spans`, and one operand's strides.
pub fn layout_of<const K: usize>(spans: &[Span<K>], operand: usize) -> (Dims, Dims) {
    let axes = spans.iter().map(|span| (span.size, span.strides[operand]));
    axes.unzip()
}
