//! Attention shares key and value heads among queries itself, so `repeat_kv` need not copy them.

use crate::fusion::regions::seen_through;
use crate::fusion::Window;
use crate::{Kind, View};
use smallvec::SmallVec;

type Places = SmallVec<[usize; 16]>;

pub fn apply(window: &mut Window, at: usize) -> Option<()> {
    let op = window
        .op(at)
        .filter(|op| matches!(op.kind, Kind::Attend(..)))?;
    let (k, mut absorbed) = unrepeated(window, &op.inputs[1], at)?;
    let (v, more) = unrepeated(window, &op.inputs[2], at)?;
    absorbed.extend(more);
    let mut fused = op.clone();
    (fused.inputs[1], fused.inputs[2]) = (k, v);
    fused.check(window.pending(at)?.submitter.gpu).ok()?;
    window.replace(at, fused, &absorbed)
}

/// The heads before they were repeated, and the copies that did it.
fn unrepeated(window: &Window, heads: &View, at: usize) -> Option<(View, Places)> {
    let copies = heads.buffer.references() - 1;
    let writers = window.writers(heads, at).take(copies);
    let places: Places = writers.map(|(place, _)| place).collect();
    let copy = |place: &usize| window.op(*place).filter(|op| matches!(op.kind, Kind::Copy));
    let first = copy(places.last().filter(|_| places.len() == copies)?)?;
    let src = &first.inputs[0];

    // By broadcasting, or by concatenating one tensor with itself.
    let layout = match first.output.dims[..] {
        _ if copies == 1 && first.output.is_whole() => src.clone(),
        [rows, columns] if rows * copies * columns * src.dtype.size() == heads.buffer.bytes() => {
            let is_next = |(turn, place)| {
                copy(place).is_some_and(|op| {
                    let dst = &op.output;
                    op.inputs[0] == *src
                        && dst.offset == turn * columns
                        && dst.strides[..] == [copies * columns, 1]
                })
            };
            let all = places.iter().rev().enumerate().all(is_next);
            all.then(|| src.clone().repeated(1, copies))?
        }
        _ => return None,
    };
    let repeats = |dim: &usize| layout.strides[*dim] == 0 && layout.dims[*dim] > 1;
    let group = layout.dims[(0..layout.rank()).find(repeats)?];
    (heads.dims[1].is_multiple_of(group) && heads.dtype == src.dtype).then_some(())?;

    let mut split = heads.clone().repeated(2, group);
    split.strides[2] = heads.strides[1];
    (split.dims[1], split.strides[1]) = (heads.dims[1] / group, heads.strides[1] * group);
    let mut shared = seen_through(&split, &layout).filter(|view| view.strides[2] == 0)?;
    shared.dims.remove(2);
    shared.strides.remove(2);
    Some((shared, places))
}
