//! Ops that one generated kernel does together, and how its threads share them out.
//!
//! Every op is seen as the same number of rows, and a team of lanes takes one row of each. That is
//! possible if each row of an op reads only the same row of the others' results. An op for which it
//! is not, such as the `1 + w` of a norm's weights, is *uniform*: every team computes all of it.

use super::node::{self, domain};
use super::route::{elements, is_row_local, repeats_whole, Route};
use crate::arch::Target;
use crate::ir::{product, Kind, Op, Size, Storage, View};
use crate::lower::RowOrder;
use candle_kernels::hip::args::{BLOCK, ELEMENTS_PER_THREAD, VECTORS_PER_THREAD};

const THREADS: usize = BLOCK as usize;
const MAX_SHARED_BYTES: usize = 32 << 10;
/// Of a buffer's part of shared memory.
const SHARED_ALIGNMENT: usize = 16;

pub struct Node<'a, B: Storage> {
    pub op: &'a Op<B>,
    pub is_uniform: bool,
    /// Of a row of its domain.
    pub columns: B::Size,
    /// For each input.
    pub routes: Vec<Route>,
}

pub struct Program<'a, B: Storage> {
    pub nodes: Vec<Node<'a, B>>,
    pub rows: B::Size,
    /// Whether each element depends only on those at its own position. A block then takes any run
    /// of them, and `rows` is their count.
    pub is_flat: bool,
    pub order: RowOrder,
    /// The buffers that go through shared memory, each with where it starts in a team's part.
    pub shared: Vec<(B, B::Size)>,
    pub team_bytes: B::Size,
}

impl<'a, N: Size, B: Storage<Size = N>> Program<'a, B> {
    /// The ops are in order, and meet only where one reads what earlier ones wrote.
    pub fn new(ops: &[&'a Op<B>], target: &Target) -> Option<Self> {
        let mut largest = *ops.last()?;
        for &op in ops {
            if domain(op).count() > domain(largest).count() {
                largest = op;
            }
        }
        let is_elementwise = ops.iter().all(|op| node::is_elementwise(op));
        let flat = is_elementwise.then(|| Self::flat(ops, domain(largest).count()));
        flat.flatten().or_else(|| {
            let rows_of = |op: &&Op<B>| Some(domain(op).count() / node::row_length(op)?);
            let splits = |op: &'a Op<B>| {
                let dims = &domain(op).dims;
                (0..dims.len()).rev().map(|rank| product(&dims[..rank]))
            };
            let mut choices = Vec::from_iter(ops.iter().filter_map(rows_of));
            if choices.is_empty() {
                choices.extend(splits(largest).chain(splits(ops[ops.len() - 1])));
            }
            choices.dedup();
            (choices.into_iter()).find_map(|rows| Self::in_rows(ops, rows, target))
        })
    }

    fn flat(ops: &[&'a Op<B>], count: N) -> Option<Self> {
        let is_uniform = Vec::from_iter(ops.iter().map(|op| op.output.count() != count));
        let mut nodes = nodes(ops, count, &is_uniform)?;
        let is_local = |node: &Node<B>| node.columns == 1 && !node.routes.contains(&Route::Shared);
        nodes.iter().all(is_local).then_some(())?;
        for node in nodes.iter_mut().filter(|node| !node.is_uniform) {
            node.columns = count;
            for route in &mut node.routes {
                *route = match *route {
                    Route::Scalar(from) if !is_uniform[from] => Route::Registers(from),
                    route => route,
                };
            }
        }
        Some(Self {
            order: RowOrder {
                lanes: THREADS,
                width: width(&nodes),
            },
            nodes,
            rows: count,
            is_flat: true,
            shared: Vec::new(),
            team_bytes: N::ZERO,
        })
    }

    pub fn in_rows(ops: &[&'a Op<B>], rows: N, target: &Target) -> Option<Self> {
        let nodes = nodes(ops, rows, &uniform_ops(ops, rows))?;
        let widest = |is_uniform: bool| {
            let own = nodes.iter().filter(|node| node.is_uniform == is_uniform);
            own.fold(N::ZERO, |widest, node| widest.max(node.columns))
        };
        let columns = Some(widest(false)).filter(|&columns| widest(true) <= columns)?;
        let order = RowOrder::new([rows, columns], width(&nodes), &target.arch)?;
        let mut program = Self {
            nodes,
            rows,
            is_flat: false,
            order,
            shared: Vec::new(),
            team_bytes: N::ZERO,
        };
        program.lay_out_shared_memory();
        (program.shared_bytes() <= MAX_SHARED_BYTES).then_some(program)
    }

    fn lay_out_shared_memory(&mut self) {
        for node in &self.nodes {
            for (view, &route) in node.op.inputs.iter().zip(&node.routes) {
                if route == Route::Shared && self.shared_start(view).is_none() {
                    let bytes = self.shared_pitch(view) * view.dtype.size();
                    self.shared.push((view.buffer, self.team_bytes));
                    self.team_bytes =
                        self.team_bytes + bytes.div_ceil(SHARED_ALIGNMENT) * SHARED_ALIGNMENT;
                }
            }
        }
    }

    pub fn shared_start(&self, view: &View<B>) -> Option<N> {
        let found = self
            .shared
            .iter()
            .find(|(buffer, _)| *buffer == view.buffer);
        found.map(|&(_, start)| start)
    }

    /// Whether every team holds all of the view's buffer.
    pub fn is_uniform(&self, view: &View<B>) -> bool {
        (self.nodes.iter()).any(|node| node.is_uniform && node.op.output.buffer == view.buffer)
    }

    /// The elements that a team holds of the view's buffer.
    pub fn shared_pitch(&self, view: &View<B>) -> N {
        elements(view)
            / if self.is_uniform(view) {
                N::ONE
            } else {
                self.rows
            }
    }

    pub fn teams(&self) -> usize {
        THREADS / self.order.lanes
    }

    /// For a block.
    pub fn shared_bytes(&self) -> N {
        self.team_bytes * self.teams()
    }

    /// The vectors that a lane holds of a row of this length.
    pub fn held(&self, columns: N, target: &Target) -> usize {
        let RowOrder { lanes, width } = self.order;
        match (self.is_flat, width) {
            (true, _) if columns < target.arch.resident_threads() => 1,
            (true, 1) => ELEMENTS_PER_THREAD as usize,
            (true, _) => VECTORS_PER_THREAD as usize,
            _ => {
                1 + (1..)
                    .take_while(|held| columns > held * lanes * width)
                    .count()
            }
        }
    }

    pub fn blocks(&self, target: &Target) -> N {
        self.rows.div_ceil(match self.is_flat {
            true => THREADS * self.order.width * self.held(self.rows, target),
            false => self.teams(),
        })
    }
}

fn width<B: Storage>(nodes: &[Node<B>]) -> usize {
    let views = || nodes.iter().flat_map(|node| node.op.views());
    let widths = match views().all(|view| view.dtype.size() <= 2) {
        true => [8, 4, 2],
        false => [4, 8, 2],
    };
    let suits =
        |&width: &usize| (nodes.iter()).all(|node| node::suits_width(node.op, node.columns, width));
    widths.into_iter().find(suits).unwrap_or(1)
}

/// For each op, whether its result is needed by rows other than those that would make it.
fn uniform_ops<N: Size, B: Storage<Size = N>>(ops: &[&Op<B>], rows: N) -> Vec<bool> {
    let mut is_uniform = vec![false; ops.len()];
    for at in (0..ops.len()).rev() {
        let (op, count) = (ops[at], domain(ops[at]).count());
        let is_needed_elsewhere = |(reader, &is_uniform): (&&Op<B>, &bool)| {
            (0..reader.inputs.len()).any(|input| {
                reader.inputs[input].buffer == op.output.buffer
                    && (is_uniform
                        || !is_row_local(&node::operand(reader, input), rows)
                        || !is_row_local(&op.output, rows))
            })
        };
        is_uniform[at] = !(count.is_multiple_of(rows) && node::suits_row(op, count / rows))
            || ops
                .iter()
                .zip(&is_uniform)
                .skip(at)
                .any(is_needed_elsewhere);
    }
    is_uniform
}

fn nodes<'a, N: Size, B: Storage<Size = N>>(
    ops: &[&'a Op<B>],
    rows: N,
    is_uniform: &[bool],
) -> Option<Vec<Node<'a, B>>> {
    let mut nodes = Vec::<Node<B>>::with_capacity(ops.len());
    for (&op, &is_uniform) in ops.iter().zip(is_uniform) {
        let own_rows = if is_uniform { N::ONE } else { rows };
        let mut node = Node {
            op,
            is_uniform,
            columns: domain(op).count() / own_rows,
            routes: Vec::new(),
        };
        node::suits_row(op, node.columns).then_some(())?;
        for input in 0..op.inputs.len() {
            node.routes.push(route(&nodes, &node, input, rows)?);
        }
        if let (Kind::Index { .. }, [src, ids]) = (op.kind, &op.inputs[..]) {
            (sorted_length(&nodes, ids)? <= *src.dims.last()?).then_some(())?;
        }
        nodes.push(node);
    }
    Some(nodes)
}

/// If the view holds only what a sort among the nodes made, the length of that sort's rows.
fn sorted_length<B: Storage>(nodes: &[Node<B>], ids: &View<B>) -> Option<B::Size> {
    let writes = |node: &&Node<B>| node.op.output.buffer == ids.buffer;
    let source = nodes.iter().find(writes)?.op;
    match source.kind {
        Kind::ArgSort { .. } => node::row_length(source),
        Kind::Copy | Kind::Index { .. } if source.output.is_whole() => {
            sorted_length(nodes, &source.inputs[0])
        }
        _ => None,
    }
}

fn route<N: Size, B: Storage<Size = N>>(
    earlier: &[Node<B>],
    reader: &Node<B>,
    input: usize,
    rows: N,
) -> Option<Route> {
    let view = &node::operand(reader.op, input);
    let writes = |&at: &usize| earlier[at].op.output.buffer == view.buffer;
    let writers = Vec::from_iter((0..earlier.len()).filter(writes));
    let Some(&first) = writers.first() else {
        return Some(Route::Memory);
    };
    // They never write an element twice, so this many are all of the buffer.
    let (is_uniform, mut written) = (earlier[first].is_uniform, N::ZERO);
    for writer in writers.iter().map(|&at| &earlier[at]) {
        let output = &writer.op.output;
        let is_own = is_uniform || is_row_local(output, rows);
        (writer.is_uniform == is_uniform && output.dtype == view.dtype && is_own).then_some(())?;
        written = written + output.count();
    }
    let is_at_hand = is_uniform || (!reader.is_uniform && is_row_local(view, rows));
    (written == elements(view) && is_at_hand).then_some(())?;

    let source = earlier[first].op;
    let is_held = source.output.is_whole() && !matches!(source.kind, Kind::ArgSort { .. });
    Some(match is_uniform {
        _ if !is_held || node::reads_anywhere(reader.op, input) => Route::Shared,
        true if written == 1 => Route::Scalar(first),
        false if written == rows => Route::Scalar(first),
        true if !reader.is_uniform && repeats_whole(view, rows) => Route::Registers(first),
        _ if is_uniform == reader.is_uniform && view.is_whole() => Route::Registers(first),
        _ => Route::Shared,
    })
}
