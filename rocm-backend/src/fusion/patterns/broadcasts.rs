//! A condition or a fill that a model broadcasts and then converts or compares stays small: each of those ops
//! computes its results once, and its readers repeat them.

use crate::fusion::graph::{Graph, Op, Value, View};
use crate::ir::alias::seen_through;
use crate::ir::{Kind, Size, Symbol};

/// Each comparison doubles the ops that are looked at.
const MAX_DEPTH: usize = 4;

pub fn apply(graph: &mut Graph, at: usize) -> Option<()> {
    (0..3)
        .filter_map(|input| shrink_maker(graph, at, input, MAX_DEPTH))
        .last()
}

/// For the op that makes an input of the one at `reader`, after the ops that make its own.
fn shrink_maker(graph: &mut Graph, reader: usize, input: usize, depth: usize) -> Option<()> {
    let depth = depth.checked_sub(1)?;
    let (at, op) = graph.maker(&graph.op(reader)?.inputs[input], reader)?;
    matches!(op.kind, Kind::Cast | Kind::Compare(_)).then_some(())?;
    for input in 0..op.inputs.len() {
        shrink_maker(graph, at, input, depth);
    }
    let op = graph.op(at)?;
    let repeats = |dim: usize| {
        op.inputs.iter().all(|input| input.strides[dim] == 0) && op.output.dims[dim] > 1
    };
    let repeated = Vec::from_iter((0..op.output.rank()).filter(|&dim| repeats(dim)));
    let readers = (!repeated.is_empty()).then(|| graph.readers(&op.output).to_vec())?;
    graph.source_for(readers.len(), &op.output, *readers.first()?)?;

    let once = |view: &View| {
        (repeated.iter()).fold(view.clone(), |view, &dim| {
            view.narrowed(dim, Symbol::ZERO, Symbol::ONE)
        })
    };
    let (dtype, small) = (op.output.dtype, once(&op.output));
    let buffer = Value {
        bytes: small.count() * dtype.size(),
        ..op.output.buffer
    };
    let output = View::contiguous(buffer, dtype, Symbol::ZERO, &small.dims);
    let mut layout = output.restrided(&op.output.dims, &output.strides);
    repeated
        .iter()
        .for_each(|&dim| layout.strides[dim] = Symbol::ZERO);

    let inputs = op.inputs.iter().map(once).collect();
    let mut rewritten = vec![(
        at,
        Op {
            inputs,
            output,
            ..op.clone()
        },
    )];
    for &place in &readers {
        let mut reader = graph.op(place)?.clone();
        for input in reader
            .inputs
            .iter_mut()
            .filter(|input| input.buffer == buffer)
        {
            *input = seen_through(input, &layout).filter(|_| input.dtype == dtype)?;
        }
        rewritten.push((place, reader));
    }
    graph.rewrite(rewritten)
}
