//! GQA: attention shares key and value heads among queries itself, so `repeat_kv` need not copy them.

use crate::fusion::graph::{Graph, View};
use crate::ir::alias::seen_through;
use crate::ir::{Kind, Size};
use smallvec::SmallVec;

type Places = SmallVec<[usize; 16]>;

pub fn apply(graph: &mut Graph, at: usize) -> Option<()> {
    let op = graph
        .op(at)
        .filter(|op| matches!(op.kind, Kind::Attention(..)))?;
    let (k, mut absorbed) = unrepeated(graph, &op.inputs[1], at)?;
    let (v, more) = unrepeated(graph, &op.inputs[2], at)?;
    absorbed.extend(more);
    let mut fused = op.clone();
    (fused.inputs[1], fused.inputs[2]) = (k, v);
    graph.replace(at, fused, &absorbed)
}

/// The heads before they were repeated, and the copies that did it.
fn unrepeated(graph: &Graph, heads: &View, at: usize) -> Option<(View, Places)> {
    let places = Places::from_slice(graph.writers(heads));
    (graph.has_only_readers(heads, 1) && *places.last()? < at).then_some(())?;
    let copies = places.len();
    let copy = |place: &usize| graph.op(*place).filter(|op| matches!(op.kind, Kind::Copy));
    let first = copy(&places[0])?;
    let src = &first.inputs[0];

    // By broadcasting, or by concatenating one tensor with itself.
    let layout = match first.output.dims[..] {
        _ if copies == 1 && first.output.is_whole() => src.clone(),
        [rows, columns] if rows * copies * columns * src.dtype.size() == heads.buffer.bytes => {
            let is_next = |(turn, place): (usize, _)| {
                copy(place).is_some_and(|op| {
                    let dst = &op.output;
                    op.inputs[0] == *src
                        && dst.offset == columns * turn
                        && dst.strides[..] == [columns * copies, 1.into()]
                })
            };
            let all = places.iter().enumerate().all(is_next);
            all.then(|| src.clone().repeated(1, copies.into()))?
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
