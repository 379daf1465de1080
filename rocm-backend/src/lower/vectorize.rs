//! Which layouts an elementwise kernel can move in vectors, and which are better transposed first.

use crate::arch::{Target, Tuning};
use crate::ir::span::{collapsed, Span};
use crate::ir::{Size, Storage, View};
use candle_kernels::hip::args::MAX_RANK;

/// How a kernel can read an operand in vectors.
#[derive(Clone, Copy, PartialEq)]
pub enum Vectors {
    Whole,
    /// Each vector is one element repeated.
    Splat,
}

pub fn vectors_of<N: Size, B: Storage<Size = N>>(view: &View<B>, width: usize) -> Option<Vectors> {
    let whole = |n: N| n.is_multiple_of(width);
    match &collapsed(view)[..] {
        // Kernels take what is left after the last vector an element at a time.
        _ if view.count() < width => Some(Vectors::Whole),
        [outer @ .., inner] if outer.is_empty() || whole(inner.size) => match inner.strides[0] {
            stride if stride == 0 => Some(Vectors::Splat),
            stride => {
                let is_aligned =
                    whole(view.offset) && outer.iter().all(|span| whole(span.strides[0]));
                (stride == 1 && is_aligned).then_some(Vectors::Whole)
            }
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

/// The same where only the output is made of vectors, and the inputs have long rows.
pub fn uneven_width<B: Storage<Size = usize>>(
    views: &[&View<B>],
    target: &Target,
) -> Option<usize> {
    let (output, inputs) = views.split_first()?;
    let width = output.dtype.vector_size();
    let has_long_rows = |view: &&View<B>| {
        let is_long = |row: &Span<1>| row.size >= width && row.strides[0] <= 1;
        collapsed(view).last().is_some_and(is_long) && suits_one_piece(view, target)
    };
    let is_whole = output.is_contiguous() && output.offset.is_multiple_of(width);
    let has_low_rank = output.dims.iter().filter(|&&size| size > 1).count() <= MAX_RANK as usize;
    (is_whole && has_low_rank && inputs.iter().all(has_long_rows)).then_some(width)
}

pub fn suits_one_piece<B: Storage>(view: &View<B>, target: &Target) -> bool {
    view.count().max(view.reach()) < target.arch.limits.piece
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
