//! A stretch's ops with the edges between them, and what rules may ask of those.

use super::stretch::Key;
use crate::arch::Target;
use crate::ir::alias::may_overlap;
use crate::ir::{self, verify, Storage, Symbol};
use smallvec::SmallVec;

/// A buffer as the compiler sees it.
#[derive(Clone, Copy, Debug)]
pub struct Value {
    pub id: u32,
    pub bytes: Symbol,
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Storage for Value {
    type Size = Symbol;

    fn bytes(self) -> Symbol {
        self.bytes
    }
}

pub type View = ir::View<Value>;
pub type Op = ir::Op<Value>;
/// An op, and its place in the graph.
pub type Placed<'a> = (usize, &'a Op);

/// The places of the ops that use one buffer, in order. An op is there once for each of its views.
#[derive(Clone, Default)]
struct Edges {
    writers: SmallVec<[usize; 2]>,
    readers: SmallVec<[usize; 2]>,
}

pub struct Graph<'a> {
    pub target: &'a Target,
    /// In the order of submission. An op that has been absorbed or scheduled leaves a gap.
    nodes: Vec<Option<Op>>,
    edges: Vec<Edges>,
    pub is_temporary: &'a [bool],
    pub misses: Vec<Miss>,
}

/// Ops that looked like a pattern, and why they were not fused.
#[derive(Debug)]
pub struct Miss {
    pub pattern: &'static str,
    pub reason: String,
}

pub fn reads(op: &Op, view: &View) -> bool {
    op.inputs.iter().any(|input| may_overlap(input, view))
}

/// Whether `writer` changes what `op` gets. An update that fails spoils all of its tensor, and not
/// only the part that it writes.
fn depends_on(op: &Op, writer: &Op) -> bool {
    let is_target = |input: &View| input.buffer == writer.output.buffer;
    (writer.is_update && op.inputs.iter().any(is_target)) || reads(op, &writer.output)
}

/// Whether the two must keep their order.
pub fn conflict(a: &Op, b: &Op) -> bool {
    may_overlap(&a.output, &b.output) || depends_on(a, b) || depends_on(b, a)
}

impl<'a> Graph<'a> {
    pub fn new(key: &'a Key, numbers: &[Symbol], target: &'a Target) -> Self {
        let mut graph = Self {
            target,
            nodes: vec![None; key.op_count()],
            edges: vec![Edges::default(); key.buffer_count()],
            is_temporary: &key.wiring.is_temporary,
            misses: Vec::new(),
        };
        let ops = key.decode(numbers, |id, bytes| Value { id, bytes });
        (ops.into_iter().enumerate()).for_each(|(at, op)| graph.insert(at, op));
        graph
    }

    fn insert(&mut self, at: usize, op: Op) {
        let add = |places: &mut SmallVec<[usize; 2]>| {
            places.insert(places.partition_point(|&other| other < at), at)
        };
        for input in &op.inputs {
            add(&mut self.edges[input.buffer.id as usize].readers);
        }
        add(&mut self.edges[op.output.buffer.id as usize].writers);
        self.nodes[at] = Some(op);
    }

    pub fn remove(&mut self, at: usize) -> Option<Op> {
        let op = self.nodes[at].take()?;
        for view in op.views() {
            let edges = &mut self.edges[view.buffer.id as usize];
            edges.readers.retain(|place| *place != at);
            edges.writers.retain(|place| *place != at);
        }
        Some(op)
    }

    pub fn places(&self) -> std::ops::Range<usize> {
        0..self.nodes.len()
    }

    pub fn op(&self, at: usize) -> Option<&Op> {
        self.nodes.get(at)?.as_ref()
    }

    pub fn after(&self, at: usize) -> impl Iterator<Item = Placed<'_>> {
        (at + 1..self.nodes.len()).filter_map(|at| Some((at, self.op(at)?)))
    }

    /// The places of the ops that write to the view's buffer, in order.
    pub fn writers(&self, view: &View) -> &[usize] {
        &self.edges[view.buffer.id as usize].writers
    }

    /// The same for those that read it.
    pub fn readers(&self, view: &View) -> &[usize] {
        &self.edges[view.buffer.id as usize].readers
    }

    /// Whether the view's buffer is a temporary that just `count` views read.
    pub fn has_only_readers(&self, view: &View, count: usize) -> bool {
        let id = view.buffer.id as usize;
        self.is_temporary[id] && self.edges[id].readers.len() == count
    }

    /// The op that makes all of the view's buffer, if nothing else can see that but `readers`
    /// views, which the caller has found. So it need not be written.
    pub fn source_for(&self, readers: usize, view: &View, reader: usize) -> Option<Placed<'_>> {
        (self.has_only_readers(view, readers)).then(|| self.maker(view, reader))?
    }

    /// The op that makes all of the view's buffer before `reader`, whoever else can see that.
    pub fn maker(&self, view: &View, reader: usize) -> Option<Placed<'_>> {
        let &[at] = self.writers(view) else {
            return None;
        };
        let op = self.op(at).filter(|_| at < reader)?;
        let is_plain = op.output.dtype == view.dtype && op.output.is_whole();
        (is_plain && op.output.count() > 0).then_some((at, op))
    }

    /// [`source_for`](Self::source_for) a view that is the only reader.
    pub fn source(&self, view: &View, reader: usize) -> Option<Placed<'_>> {
        self.source_for(1, view, reader)
    }

    /// The same, if it reads each element where it was written.
    pub fn exact_source(&self, view: &View, reader: usize) -> Option<Placed<'_>> {
        let source = self.source(view, reader);
        source.filter(|(_, op)| view.dims == op.output.dims && view.is_whole())
    }

    /// The ops that write what `op` reads, or that use the buffer which it writes.
    fn neighbours<'s>(&'s self, op: &'s Op) -> impl Iterator<Item = Placed<'s>> {
        let readers = &self.edges[op.output.buffer.id as usize].readers;
        let places = op
            .views()
            .flat_map(|view| self.writers(view))
            .chain(readers);
        places.filter_map(|&at| Some((at, self.op(at)?)))
    }

    /// Whether the op may run before all others that are left, in a launch which computes what
    /// it needs of `sources` on the way.
    pub fn is_ready(&self, at: usize, sources: &[usize]) -> bool {
        self.op(at).is_some_and(|op| {
            let mut earlier = self.neighbours(op).filter(|&(other, _)| other < at);
            earlier.all(|(place, other)| match sources.contains(&place) {
                true => !reads(other, &op.output),
                false => !conflict(other, op),
            })
        })
    }

    /// The earlier ops that this one must follow, if they are all among `members`, and it only
    /// reads what they write.
    pub fn sources_among(&self, at: usize, members: &[usize]) -> Option<Vec<usize>> {
        let (op, mut sources) = (self.op(at)?, Vec::new());
        for (place, other) in self.neighbours(op).filter(|&(place, _)| place < at) {
            let is_member = members.contains(&place);
            let is_read = op
                .inputs
                .iter()
                .any(|input| input.buffer == other.output.buffer);
            if is_member
                && is_read
                && !depends_on(other, op)
                && !may_overlap(&other.output, &op.output)
            {
                sources.push(place);
            } else if conflict(other, op) {
                return None;
            }
        }
        Some(sources)
    }

    /// Puts `fused` at `at`, to stand for the op there and the earlier ones that it has absorbed.
    /// `None` if the verifier refuses it, or if their inputs would have changed by then.
    pub fn replace(&mut self, at: usize, fused: Op, absorbed: &[usize]) -> Option<()> {
        self.put(at, fused, absorbed)?;
        absorbed.iter().for_each(|&early| drop(self.remove(early)));
        Some(())
    }

    /// The same for an earlier op that may have other readers. It goes once it has none.
    pub fn bypass(&mut self, at: usize, fused: Op, early: usize) -> Option<()> {
        self.put(at, fused, &[early])?;
        self.remove_if_unread(early)
    }

    /// Puts each op in place of the one at its place, unless the verifier refuses any of them.
    pub fn rewrite(&mut self, ops: Vec<(usize, Op)>) -> Option<()> {
        let is_sound =
            |(_, op): &(usize, Op)| verify(op.name, &op.kind, &op.inputs, &op.output).is_ok();
        ops.iter().all(is_sound).then_some(())?;
        for (at, op) in ops {
            self.remove(at);
            self.insert(at, op);
        }
        Some(())
    }

    /// For an op whose readers have been rewritten.
    pub fn remove_if_unread(&mut self, at: usize) -> Option<()> {
        if self.has_only_readers(&self.op(at)?.output, 0) {
            self.remove(at);
        }
        Some(())
    }

    fn put(&mut self, at: usize, mut fused: Op, absorbed: &[usize]) -> Option<()> {
        let can_wait = |&early: &usize| {
            let is_between = |place| early < place && place < at && !absorbed.contains(&place);
            self.op(early).is_some_and(|op| {
                (self.neighbours(op))
                    .all(|(place, other)| !is_between(place) || !depends_on(op, other))
            })
        };
        (absorbed.iter().all(can_wait) && !reads(&fused, &fused.output)).then_some(())?;
        verify(fused.name, &fused.kind, &fused.inputs, &fused.output).ok()?;
        fused.is_update = self.remove(at)?.is_update;
        self.insert(at, fused);
        Some(())
    }
}

/// An op for a rule to put in the graph.
pub fn fused(name: &'static str, kind: ir::Kind<Symbol>, inputs: Vec<View>, output: View) -> Op {
    Op {
        name,
        kind,
        inputs,
        output,
        is_update: false,
    }
}
