//! The linear layers of one input share a launch with the pointwise ops on their results, and with
//! the RMS norm that makes a single row.

use super::graph::{Graph, Op, View};
use super::horizontal::REACH;
use crate::ir::{Kind, Normalize, Symbol};
use crate::lower::{epilogue_strides, fusable_linear, Group, LinearOutput, MatmulProblem};
use arrayvec::ArrayVec;

#[derive(Clone, Copy)]
struct Layer<'a> {
    at: usize,
    problem: MatmulProblem<Symbol>,
    output: &'a View,
}

/// The places of the op at `first` and of the later ones that can join it.
pub fn find(graph: &Graph, first: usize) -> Option<(Vec<usize>, Group)> {
    let op = graph.op(first)?;
    let mut layers = match layer(graph, first) {
        Some(layer) => [vec![layer], layers_of(graph, first, &op.inputs[0], &[])].concat(),
        None if is_norm_of_a_row(op) => {
            let layers = layers_of(graph, first, &op.output, &[first]);
            let is_private = graph
                .source_for(layers.len(), &op.output, first + 1)
                .is_some();
            is_private.then_some(layers)?
        }
        None => return None,
    };
    let (mut places, mut outputs) = (vec![first], Vec::new());
    while let Some(&next) = layers.first() {
        let output = with_epilogue(graph, next, &layers).unwrap_or(LinearOutput::plain(next.at));
        layers.retain(|layer| !output.matmuls.contains(&layer.at));
        places.extend(output.matmuls.iter().chain(&output.epilogue));
        outputs.push(output);
    }
    places.sort_unstable();
    places.dedup();
    // A step numbers its ops from zero.
    for output in &mut outputs {
        for at in output.matmuls.iter_mut().chain(&mut output.epilogue) {
            *at = places.partition_point(|place| place < at);
        }
    }
    Some((places, Group::Linears(outputs)))
}

fn layer<'a>(graph: &'a Graph, at: usize) -> Option<Layer<'a>> {
    let op = graph.op(at)?;
    Some(Layer {
        at,
        problem: fusable_linear(op, graph.target)?,
        output: &op.output,
    })
}

fn is_norm_of_a_row(op: &Op) -> bool {
    let is_row = |view: &View| view.dims.last() == Some(&view.count()) && view.is_vectorized();
    matches!(op.kind, Kind::Normalize(Normalize::RmsNorm, _))
        && op.inputs.len() == 2
        && op.inputs.iter().all(is_row)
}

/// The layers soon after `first` that read `input`, and could run with it.
fn layers_of<'a>(
    graph: &'a Graph,
    first: usize,
    input: &View,
    sources: &[usize],
) -> Vec<Layer<'a>> {
    let elements = |view: &View| {
        (
            view.dtype,
            view.offset,
            view.count(),
            view.dims.last().copied(),
        )
    };
    let reads_it = |lhs: &View| lhs.buffer == input.buffer && elements(lhs) == elements(input);
    (graph.after(first).take(REACH))
        .filter(|(_, op)| op.inputs.first().is_some_and(reads_it))
        .filter_map(|(at, _)| layer(graph, at))
        .filter(|layer| graph.is_ready(layer.at, sources))
        .collect()
}

/// With the pointwise op that alone reads the layer's result, and perhaps one more layer's.
fn with_epilogue(graph: &Graph, first: Layer, layers: &[Layer]) -> Option<LinearOutput> {
    let is_only_reader = |view: &View, layer: &Layer, at| {
        view.buffer == layer.output.buffer && graph.source(view, at).is_some() && view.is_whole()
    };
    let (at, op) = (graph.after(first.at).take(REACH)).find(|(at, op)| {
        op.inputs
            .iter()
            .any(|view| is_only_reader(view, &first, *at))
    })?;
    (op.as_expr().is_some() && op.output.is_contiguous()).then_some(())?;
    let mut matmuls = ArrayVec::new();
    for view in &op.inputs {
        match layers.iter().find(|layer| is_only_reader(view, layer, at)) {
            Some(layer) if layer.problem.pairs_with(&first.problem) => {
                matmuls.try_push(layer.at).ok()?
            }
            Some(_) => return None,
            None => epilogue_strides(view, first.problem.n).map(|_| ())?,
        }
    }
    graph.is_ready(at, &matmuls).then_some(LinearOutput {
        matmuls,
        epilogue: Some(at),
    })
}
