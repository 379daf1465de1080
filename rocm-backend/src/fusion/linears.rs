//! The linear layers of one input share a launch with the pointwise ops on their results, and with
//! the RMS norm that makes a single row.

use super::graph::{Graph, Op, View};
use super::horizontal::REACH;
use crate::arch::MatmulAlgo;
use crate::ir::{Kind, Normalize, Size, Symbol};
use crate::lower::{epilogue_strides, fusable_linear, Group, LinearOutput, MatmulProblem};
use arrayvec::ArrayVec;

#[derive(Clone, Copy)]
struct Layer<'a> {
    at: usize,
    algo: MatmulAlgo,
    problem: MatmulProblem<Symbol>,
    op: &'a Op,
}

/// The places of the op at `first` and of the later ones that can join it.
pub fn find(graph: &Graph, first: usize) -> Option<(Vec<usize>, Group)> {
    let op = graph.op(first)?;
    let mut layers = match layer(graph, first) {
        Some(layer) => {
            let mut layers = [vec![layer], layers_of(graph, first, &op.inputs[0], &[])].concat();
            layers.retain(|other| routes_alike(&[layer, *other]));
            layers
        }
        None if is_norm_of_a_row(op) => {
            let layers = layers_of(graph, first, &op.output, &[first]);
            let is_private = !layers.is_empty()
                && graph
                    .source_for(layers.len(), &op.output, first + 1)
                    .is_some();
            let stages = |layer: &Layer| {
                matches!(layer.algo, MatmulAlgo::GemvFused | MatmulAlgo::GemvExperts)
            };
            (is_private && layers.iter().all(stages) && routes_alike(&layers)).then_some(layers)?
        }
        None => return None,
    };
    let (mut places, mut outputs) = (vec![first], Vec::new());
    while let Some(&next) = layers.first() {
        let output = with_epilogue(graph, next, &layers).or_else(|| halved(graph, next));
        let output = output.unwrap_or(LinearOutput::plain(next.at));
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
    let (algo, problem) = fusable_linear(op, graph.target)?;
    Some(Layer {
        at,
        algo,
        problem,
        op,
    })
}

/// Whether all are plain, or all take the same experts for the same slots.
fn routes_alike(layers: &[Layer]) -> bool {
    let sizes = |layer: &Layer| (layer.problem.experts, layer.problem.summed);
    (layers.windows(2)).all(|pair| {
        pair[0].op.inputs[2..] == pair[1].op.inputs[2..] && sizes(&pair[0]) == sizes(&pair[1])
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
        view.buffer == layer.op.output.buffer && graph.source(view, at).is_some() && view.is_whole()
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
        is_halved: false,
    })
}

/// With the pointwise op that alone reads the two halves of its columns, as where one matrix holds
/// a gate and its up projection.
fn halved(graph: &Graph, layer: Layer) -> Option<LinearOutput> {
    let (result, problem) = (&layer.op.output, layer.problem);
    let &[at, again] = graph.readers(result) else {
        return None;
    };
    let op = graph.op(at).filter(|op| op.as_expr().is_some())?;
    (at == again && problem.experts.is_none() && op.output.is_contiguous()).then_some(())?;
    let half = problem.n / 2;
    // A single row is contiguous, and so has the strides of a matrix of its own width.
    let pitch = if problem.m == 1 { half } else { problem.n };
    let mut offsets = Vec::new();
    for view in &op.inputs {
        let strides = epilogue_strides(view, half)?;
        if view.buffer == result.buffer {
            let is_half = strides == [pitch, Symbol::ONE] && view.count() == problem.m * half;
            graph.source_for(2, view, at).filter(|_| is_half)?;
            offsets.push(view.offset);
        }
    }
    offsets.sort_unstable();
    let has_both = problem.n.is_multiple_of(2) && offsets == [Symbol::ZERO, half];
    (has_both && graph.is_ready(at, &[layer.at])).then(|| LinearOutput {
        epilogue: Some(at),
        is_halved: true,
        ..LinearOutput::plain(layer.at)
    })
}
