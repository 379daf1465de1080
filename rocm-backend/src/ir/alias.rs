//! How views of one buffer relate to each other.

use super::size::Size;
use super::span::collapsed;
use super::view::{Dims, Storage, View};
use std::cmp::Reverse;
use std::ops::Range;

/// False only if they share no byte.
pub fn may_overlap<N: Size, B: Storage<Size = N>>(a: &View<B>, b: &View<B>) -> bool {
    if a.buffer != b.buffer || a.count() == 0 || b.count() == 0 {
        return false;
    }
    // The parts of a concatenation interleave, but keep to their own columns.
    let mut pitches = (a.strides.iter())
        .map(|stride| stride.saturating_mul(a.dtype.size()))
        .chain([usize::MAX.into()])
        .filter(|&pitch| pitch > 0);
    !pitches.any(|pitch| match (columns(a, pitch), columns(b, pitch)) {
        (Some(a), Some(b)) => a.end <= b.start || b.end <= a.start,
        _ => false,
    })
}

/// The bytes that the view may touch in each row of `pitch`, unless it wraps around a row's end.
fn columns<N: Size, B: Storage<Size = N>>(view: &View<B>, pitch: N) -> Option<Range<N>> {
    let size = view.dtype.size();
    let start = view.offset * size % pitch;
    let end = view.axes().fold(start + size, |end, (count, stride)| {
        end.saturating_add(count.saturating_sub(1) * (stride.saturating_mul(size) % pitch))
    });
    (end <= pitch).then_some(start..end)
}

/// The elements of `view`'s buffer are those of `layout`, in row-major order. This is the same
/// view of `layout`'s buffer, if strides can express it.
pub fn seen_through<N: Size, B: Storage<Size = N>>(
    view: &View<B>,
    layout: &View<B>,
) -> Option<View<B>> {
    (layout.count() > 0).then_some(())?;
    let mut result = layout.restrided(&view.dims, &Dims::from_elem(N::ZERO, view.rank()));
    let mut weight = N::ONE;
    for span in collapsed(layout).iter().rev() {
        let mut last = view.offset / weight % span.size;
        result.offset = result.offset + last * span.strides[0];
        for (dim, (size, stride)) in view.axes().enumerate() {
            if size > 1 && weight <= stride && stride < weight * span.size {
                let step = stride.is_multiple_of(weight).then(|| stride / weight)?;
                result.strides[dim] = step * span.strides[0];
                last = last + step * (size - 1);
            }
        }
        if last >= span.size {
            return None;
        }
        weight = weight * span.size;
    }
    Some(result)
}

/// The same elements in row-major order with other dimensions, if strides can express it.
pub fn reshaped<B: Storage>(view: &View<B>, dims: &[B::Size]) -> Option<View<B>> {
    let wanted = View::contiguous(view.buffer, view.dtype, B::Size::ZERO, dims);
    (wanted.count() == view.count()).then(|| seen_through(&wanted, view))?
}

/// For a copy that reads each element of its source buffer once: where those elements go, in
/// the order in which the source holds them.
pub fn destinations<B: Storage>(src: &View<B>, dst: &View<B>) -> Option<View<B>> {
    // A dimension of size 1 has no place in the order, and its stride may be any number.
    let mut order: Dims = (0..src.rank()).filter(|&dim| src.dims[dim] != 1).collect();
    order.sort_unstable_by_key(|&dim| Reverse(src.strides[dim]));
    let reordered = |view: &View<B>| {
        let pick = |values: &[B::Size]| Dims::from_iter(order.iter().map(|&dim| values[dim]));
        view.restrided(&pick(&view.dims), &pick(&view.strides))
    };
    reordered(src).is_whole().then(|| reordered(dst))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::testing::{offsets, seeded, view_of, Named};
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded(3000))]

        #[test]
        fn views_that_share_an_element_may_overlap(a in view_of(48), b in view_of(48)) {
            let shared = offsets(&a).iter().any(|offset| offsets(&b).contains(offset));
            prop_assert!(may_overlap(&a, &b) || !shared);
        }

        #[test]
        fn a_view_through_a_copy_has_the_copys_elements(
            (layout, view) in view_of(48).prop_flat_map(|layout| {
                let count = layout.count();
                (Just(layout), view_of(count))
            }),
        ) {
            if let Some(through) = seen_through(&view, &layout) {
                let copied = offsets(&layout);
                let wanted = Vec::from_iter(offsets(&view).iter().map(|&at| copied[at]));
                prop_assert_eq!(offsets(&through), wanted);
            }
        }

        #[test]
        fn destinations_follow_the_sources_memory(src in view_of(24)) {
            let dst = View::contiguous(Named::new(1, 96), src.dtype, 0, &src.dims);
            if let Some(places) = destinations(&src, &dst) {
                let read = offsets(&src);
                let sources = offsets(&places).into_iter().map(|at| read[at]);
                prop_assert!(sources.eq(0..24));
            }
        }
    }

    #[test]
    fn the_parts_of_a_concatenation_do_not_overlap() {
        let whole = View::contiguous(Named::new(0, 96), crate::ir::DType::F32, 0, &[4, 6]);
        let part = |start, size| whole.clone().narrowed(1, start, size);
        assert!(!may_overlap(&part(0, 5), &part(5, 1)));
        assert!(may_overlap(&part(0, 5), &part(4, 2)));
    }
}
