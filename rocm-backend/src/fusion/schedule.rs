//! Puts a graph's ops in steps, each of which is about one launch.

use super::graph::{Graph, Value};
use super::{horizontal, linears, programs};
use crate::lower::{Group, Step};

/// Where an op is: its step, and its place there.
pub type Place = (usize, usize);

/// Consecutive steps that one generated kernel could do, or one step that none can.
pub struct Batch {
    pub steps: std::ops::Range<usize>,
    /// The ops of each of the kernel's programs.
    pub programs: Vec<Vec<Place>>,
}

pub fn schedule(graph: &mut Graph) -> (Vec<Step<Value>>, Vec<Batch>) {
    let (mut steps, mut batches) = (Vec::new(), Vec::new());
    for first in graph.places() {
        if graph.op(first).is_none() {
            continue;
        }
        let (start, shares) = (steps.len(), |found: &(Vec<usize>, Group)| {
            found.0.len() > 1 || matches!(found.1, Group::Linears(_))
        });
        let mut found = Vec::new();
        let mut group = linears::find(graph, first).filter(shares);
        if group.is_none() {
            found = programs::find(graph, first);
            let generated: usize = found.iter().map(Vec::len).sum();
            group = horizontal::find(graph, first, |_| true);
            group = group.filter(|(places, _)| places.len() >= generated.max(2));
        }
        let programs = match group.is_some() || found.is_empty() {
            true => {
                steps.push(take(graph, first, group));
                Vec::new()
            }
            false => take_programs(graph, &found, &mut steps),
        };
        batches.push(Batch {
            steps: start..steps.len(),
            programs,
        });
    }
    (steps, batches)
}

/// The op at `first`, with those that share its launch.
fn take(graph: &mut Graph, first: usize, group: Option<(Vec<usize>, Group)>) -> Step<Value> {
    let (places, group) = group.unwrap_or((vec![first], Group::Single));
    let ops = places.into_iter().filter_map(|at| graph.remove(at));
    Step {
        ops: ops.collect(),
        group,
    }
}

/// Adds the steps that do the programs' ops with ordinary kernels.
fn take_programs(
    graph: &mut Graph,
    programs: &[Vec<usize>],
    steps: &mut Vec<Step<Value>>,
) -> Vec<Vec<Place>> {
    let (mut members, mut taken) = (programs.concat(), Vec::new());
    members.sort_unstable();
    for &first in &members {
        if graph.op(first).is_none() {
            continue;
        }
        let group = horizontal::find(graph, first, |at| members.contains(&at));
        let group = group.filter(|(places, _)| places.len() > 1);
        let places = group
            .as_ref()
            .map_or(vec![first], |(places, _)| places.clone());
        taken
            .extend((places.into_iter().enumerate()).map(|(index, at)| (at, (steps.len(), index))));
        steps.push(take(graph, first, group));
    }
    let place_of = |at: &usize| {
        taken
            .iter()
            .find(|(other, _)| other == at)
            .map(|&(_, place)| place)
    };
    Vec::from_iter(
        programs
            .iter()
            .map(|places| places.iter().filter_map(place_of).collect()),
    )
}
