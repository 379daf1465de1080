//! How views of one buffer relate to each other.

use crate::launch::joint::{collapse, spans_of};
use crate::{Dims, View};
use std::cmp::Reverse;
use std::ops::Range;

/// False only if they share no byte.
pub fn may_overlap(a: &View, b: &View) -> bool {
    if a.buffer != b.buffer || a.count() == 0 || b.count() == 0 {
        return false;
    }
    // The parts of a concatenation interleave, but keep to their own columns.
    let mut pitches = (a
        .strides
        .iter()
        .map(|stride| stride.saturating_mul(a.dtype.size())))
    .chain([usize::MAX])
    .filter(|&pitch| pitch > 0);
    !pitches.any(|pitch| match (columns(a, pitch), columns(b, pitch)) {
        (Some(a), Some(b)) => a.end <= b.start || b.end <= a.start,
        _ => false,
    })
}

/// The bytes that the view may touch in each row of `pitch`, unless it wraps around a row's end.
fn columns(view: &View, pitch: usize) -> Option<Range<usize>> {
    let size = view.dtype.size();
    let axes = view.dims.iter().zip(&view.strides);
    let reach: usize = axes
        .map(|(count, stride)| count.saturating_sub(1) * (stride.saturating_mul(size) % pitch))
        .sum();
    let start = view.offset * size % pitch;
    Some(start..start + reach + size).filter(|columns| columns.end <= pitch)
}

/// The elements of `view`'s buffer are those of `layout`, in row-major order. This is the same
/// view of `layout`'s buffer, if strides can express it.
pub fn seen_through(view: &View, layout: &View) -> Option<View> {
    (layout.count() > 0).then_some(())?;
    let spans = collapse(spans_of([layout], layout.rank()));
    let mut result = layout.restrided(&view.dims, &Dims::from_elem(0, view.rank()));
    let mut weight = 1;
    for span in spans.iter().rev() {
        let mut last = view.offset / weight % span.size;
        result.offset += last * span.strides[0];
        for (dim, (&size, &stride)) in view.dims.iter().zip(&view.strides).enumerate() {
            if size > 1 && (weight..weight * span.size).contains(&stride) {
                let step = stride.is_multiple_of(weight).then_some(stride / weight)?;
                result.strides[dim] = step * span.strides[0];
                last += step * (size - 1);
            }
        }
        if last >= span.size {
            return None;
        }
        weight *= span.size;
    }
    Some(result)
}

/// For a copy that reads each element of its source buffer once: where those elements go, in
/// the order in which the source holds them.
pub fn destinations(src: &View, dst: &View) -> Option<View> {
    let mut order: Dims = (0..src.rank()).collect();
    order.sort_unstable_by_key(|&dim| Reverse(src.strides[dim]));
    let reordered = |view: &View| {
        let pick = |values: &Dims| -> Dims { order.iter().map(|&dim| values[dim]).collect() };
        view.restrided(&pick(&view.dims), &pick(&view.strides))
    };
    reordered(src).is_whole().then(|| reordered(dst))
}
