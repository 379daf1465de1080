//! Finds the ops that one generated kernel can do: connected programs, side by side.

use super::graph::{Graph, Op};
use super::horizontal::REACH;
use crate::codegen::{can_generate, Program};
use crate::lower::fusable_linear;

/// More would take long to compile, and gain little.
const MAX_OPS: usize = 40;

/// The places of each program's ops, in order. The first program has the op at `first`.
pub fn find(graph: &Graph, first: usize) -> Vec<Vec<usize>> {
    if !graph
        .op(first)
        .is_some_and(|op| can_generate(op, graph.target))
    {
        return Vec::new();
    }
    let (mut programs, mut last) = (Vec::<Vec<usize>>::new(), first);
    let later = graph.after(first).map(|(at, _)| at);
    for (seen, at) in [first].into_iter().chain(later).enumerate() {
        if at > first && programs.is_empty()
            || programs.iter().map(Vec::len).sum::<usize>() == MAX_OPS
        {
            break;
        }
        let may_start = seen <= REACH || at <= last + REACH;
        if add(graph, &mut programs, at, may_start).is_some() {
            last = at;
        }
    }
    programs.sort_by_key(|places| places[0]);
    let Some((own, others)) = programs.split_first() else {
        return programs;
    };
    // A program that may become a matmul's prologue must be alone, and a large one gains nothing.
    let is_alone = feeds_linear(graph, own);
    let max_elements = graph.target.tuning.elementwise.max_multi_tensor_elements;
    let is_small = |places: &&Vec<usize>| {
        ops_at(graph, places)
            .iter()
            .all(|op| op.output.count() <= max_elements)
    };
    let joining = others
        .iter()
        .filter(|places| !is_alone && is_small(places) && !feeds_linear(graph, places));
    [own].into_iter().chain(joining).cloned().collect()
}

pub fn ops_at<'a>(graph: &'a Graph, places: &[usize]) -> Vec<&'a Op> {
    places.iter().filter_map(|&at| graph.op(at)).collect()
}

/// The op joins the programs whose results it reads into one.
fn add(graph: &Graph, programs: &mut Vec<Vec<usize>>, at: usize, may_start: bool) -> Option<()> {
    let members = programs.concat();
    let sources = graph.sources_among(at, &members)?;
    (may_start || !sources.is_empty()).then_some(())?;
    can_generate(graph.op(at)?, graph.target).then_some(())?;
    let is_source = |places: &Vec<usize>| places.iter().any(|place| sources.contains(place));
    let mut joined = Vec::from_iter(
        programs
            .iter()
            .filter(|places| is_source(places))
            .flatten()
            .copied(),
    );
    joined.push(at);
    joined.sort_unstable();
    Program::new(&ops_at(graph, &joined), graph.target)?;
    programs.retain(|places| !is_source(places));
    programs.push(joined);
    Some(())
}

/// Whether one of its results is the input of a linear layer that could run next.
fn feeds_linear(graph: &Graph, places: &[usize]) -> bool {
    let readers = ops_at(graph, places)
        .into_iter()
        .flat_map(|op| graph.readers(&op.output));
    readers.into_iter().any(|&at| {
        graph
            .op(at)
            .is_some_and(|op| fusable_linear(op, graph.target).is_some())
            && graph.is_ready(at, places)
    })
}
