//! Finds a function's loops, and for each the instructions of one trip.

use petgraph::algo::kosaraju_scc;
use petgraph::prelude::{DiGraphMap, Direction::Incoming};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use wait_counters::{successors, Line};

/// Of all the ways round a loop, a trip takes the one with the highest sum of these.
pub type Worth = [i64; 3];

pub struct Loop {
    /// Indices of instructions, in the order that they run. An inner loop goes round once.
    pub trip: Vec<usize>,
    pub inner: Vec<Loop>,
}

/// Basic blocks, each named by the index of its first instruction.
type Graph = DiGraphMap<usize, ()>;

struct Function<'a> {
    blocks: BTreeMap<usize, Range<usize>>,
    worth: &'a [Worth],
}

/// The outermost loops. `worth` has an item for each instruction.
pub fn find(code: &[Line], worth: &[Worth]) -> Vec<Loop> {
    let next = Vec::from_iter((0..code.len()).map(|index| feasible_successors(code, index)));
    let mut starts = vec![0, code.len()];
    for (index, next) in next.iter().enumerate() {
        if *next != [index + 1] {
            starts.extend(next.iter().copied().chain([index + 1]));
        }
    }
    starts.sort();
    starts.dedup();
    let blocks = BTreeMap::from_iter(starts.windows(2).map(|pair| (pair[0], pair[0]..pair[1])));
    let edges =
        (blocks.values()).flat_map(|block| next[block.end - 1].iter().map(|&to| (block.start, to)));
    let graph = Graph::from_edges(edges);
    let function = Function { blocks, worth };
    let parts = kosaraju_scc(&graph).into_iter().rev();
    parts
        .filter_map(|part| function.as_loop(&graph, &part))
        .collect()
}

/// The compiler joins the sides of a uniform `if` with branches on EXEC that always go one way.
/// They differ from real ones in that nothing before them has turned lanes off.
fn feasible_successors(code: &[Line], index: usize) -> Vec<usize> {
    let mut next = Vec::from_iter(successors(code, index).filter(|&next| next < code.len()));
    let before = code[..index].iter().rev().map(|line| &*line.text);
    let writes_exec = |text: &&str| {
        let (name, operands) = text.split_once(' ').unwrap_or((text, ""));
        name.contains("saveexec") || name.starts_with("v_cmpx") || operands.starts_with("exec")
    };
    let taken = match code[index].text.split(' ').next() {
        Some("s_cbranch_execz") => false,
        Some("s_cbranch_execnz") => true,
        _ => return next,
    };
    let last_write = before
        .take_while(|text| !text.contains("branch"))
        .find(writes_exec);
    if last_write.is_none_or(|text| text.starts_with("s_or_b")) && next.len() == 2 {
        next.remove(usize::from(taken));
    }
    next
}

impl Function<'_> {
    /// `part` is a strongly connected part of `graph`. Without the edges back to its header, the
    /// cycles that are left in it are its inner loops.
    fn as_loop(&self, graph: &Graph, part: &[usize]) -> Option<Loop> {
        if matches!(*part, [block] if !graph.contains_edge(block, block)) {
            return None;
        }
        let mut body = Graph::new();
        part.iter().for_each(|&block| _ = body.add_node(block));
        let is_entry = |block: usize| {
            let mut before = graph.neighbors_directed(block, Incoming);
            before.any(|from| !body.contains_node(from))
        };
        let header = *part
            .iter()
            .min_by_key(|&&block| (!is_entry(block), block))?;
        for (from, to, ()) in part.iter().flat_map(|&block| graph.edges(block)) {
            if to != header && body.contains_node(to) {
                body.add_edge(from, to, ());
            }
        }

        // The best way to the end of each block, with the parts taken in topological order.
        let mut ways = HashMap::<usize, (Worth, Vec<usize>)>::new();
        let mut inner = Vec::new();
        for part in kosaraju_scc(&body).into_iter().rev() {
            let before = part
                .iter()
                .flat_map(|&block| body.neighbors_directed(block, Incoming));
            let best = before.filter_map(|block| ways.get(&block)).max();
            let (mut worth, mut way) = best.cloned().unwrap_or_default();
            let known = way.len();
            match self.as_loop(&body, &part) {
                Some(found) => {
                    way.extend(&found.trip);
                    inner.push(found);
                }
                None => way.extend(self.blocks[&part[0]].clone()),
            }
            for &index in &way[known..] {
                worth = std::array::from_fn(|rank| worth[rank] + self.worth[index][rank]);
            }
            ways.extend(part.iter().map(|&block| (block, (worth, way.clone()))));
        }
        let latches = graph.neighbors_directed(header, Incoming);
        let (_, trip) = latches.filter_map(|block| ways.remove(&block)).max()?;
        Some(Loop { trip, inner })
    }
}
