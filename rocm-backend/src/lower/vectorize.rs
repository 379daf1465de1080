//! Which layouts an elementwise kernel can move in vectors, and which are better transposed first.

use crate::arch::Tuning;
use crate::ir::span::{collapsed, Span};
use crate::ir::{Size, Storage, View};

/// How a kernel can read an operand in vectors.
#[derive(Clone, Copy, PartialEq)]
pub enum Vectors {
    Whole,
    /// Each vector is one element repeated.
    Splat,
}

pub fn vectors_of<B: Storage<Size = usize>>(view: &View<B>, width: usize) -> Option<Vectors> {
    let whole = |n: usize| n.is_multiple_of(width);
    match &collapsed(view)[..] {
        // Kernels take what is left after the last vector an element at a time.
        _ if view.count() < width => Some(Vectors::Whole),
        [outer @ .., inner] if outer.is_empty() || whole(inner.size) => match inner.strides {
            [0] => Some(Vectors::Splat),
            [1] if whole(view.offset) && outer.iter().all(|span| whole(span.strides[0])) => {
                Some(Vectors::Whole)
            }
            _ => None,
        },
        _ => None,
    }
}

/// The elements that a thread moves at once, or `None` if the layouts need the strided kernel.
/// The first view is the output.
pub fn common_width<B: Storage<Size = usize>>(views: &[&View<B>]) -> Option<usize> {
    let width = views.iter().map(|view| view.dtype.vector_size()).min()?;
    let (output, inputs) = views.split_first()?;
    let is_vectorized = vectors_of(output, width) == Some(Vectors::Whole)
        && inputs.iter().all(|view| vectors_of(view, width).is_some());
    is_vectorized.then_some(width)
}

/// The dimension along which the last operand is contiguous, if that is not the innermost one.
pub fn contiguous_across<const K: usize, N: Size>(
    spans: &[Span<K, N>],
    tuning: &Tuning,
) -> Option<usize> {
    let is_long = |span: &Span<K, N>| span.size >= tuning.elementwise.min_transposed_side;
    let (inner, outer) = spans.split_last()?;
    let across = (outer.iter()).position(|span| span.strides[K - 1] == 1 && is_long(span));
    across.filter(|_| inner.strides[K - 1] > 1 && is_long(inner))
}

pub fn is_worth_transposing<B: Storage>(view: &View<B>, tuning: &Tuning) -> bool {
    contiguous_across(&collapsed(view), tuning).is_some()
        && view.count() >= tuning.elementwise.min_transposed_elements
}
