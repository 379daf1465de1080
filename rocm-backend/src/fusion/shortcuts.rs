//! A *shortcut* is a run of a plan's steps that generated kernels do in fewer launches, with the
//! same bits. The steps serve until those kernels have been compiled.

use super::graph::{conflict, reads, Op, Value, View};
use super::schedule::{Batch, Place};
use crate::arch::Target;
use crate::codegen::{Kernel, Kernels, Program};
use crate::ir::alias::may_overlap;
use crate::ir::{Kind, Symbol};
use crate::lower::{Group, LinearChoice, LinearOutput, RowOrder, Step};
use std::ops::Range;

pub struct Shortcut {
    pub steps: Range<usize>,
    /// Which of them has linear layers, if any.
    pub linears: Option<usize>,
    pub kernels: Kernels<Value>,
    /// The buffers that its launches read or write.
    pub needed: Vec<u32>,
}

struct Finder<'a> {
    steps: &'a [Step<Value>],
    is_temporary: &'a [bool],
    target: &'a Target,
}

/// With the order in which each of its ops adds up a row.
type Found = (Shortcut, Vec<(Place, RowOrder)>);

/// It also makes the steps add up their rows as the generated kernels will.
pub fn find(
    steps: &mut [Step<Value>],
    batches: &[Batch],
    is_temporary: &[bool],
    target: &Target,
) -> Vec<Shortcut> {
    let finder = Finder {
        steps,
        is_temporary,
        target,
    };
    let (mut found, mut rest) = (Vec::new(), batches);
    while !rest.is_empty() {
        let tries = [[1, 1], [1, 0], [0, 1], [0, 0]].into_iter();
        let mut around = tries.filter_map(|[before, after]| {
            let used = rest.get(..before + 1 + after)?;
            let (prologue, tails) = ((before > 0).then(|| &used[0]), used.get(before + 1));
            Some((
                used.len(),
                finder.around_linears(prologue, &used[before], tails)?,
            ))
        });
        let (used, shortcut) = match around.next() {
            Some((used, shortcut)) => (used, Some(shortcut)),
            None => (1, finder.alone(&rest[0])),
        };
        found.extend(shortcut);
        rest = &rest[used..];
    }
    let keep_order = |(shortcut, orders): Found| {
        for ((step, at), order) in orders {
            if matches!(
                steps[step].ops[at].kind,
                Kind::Reduce(_) | Kind::Normalize(..) | Kind::NormalizeBackward(..)
            ) {
                steps[step].group = Group::InOrder(order);
            }
        }
        shortcut
    };
    found.into_iter().map(keep_order).collect()
}

impl<'a> Finder<'a> {
    fn ops(&self, places: &[Place]) -> Vec<&'a Op> {
        Vec::from_iter(places.iter().map(|&(step, at)| &self.steps[step].ops[at]))
    }

    /// Whether the buffer must be written, when generated code reads it in registers for `readers`.
    fn is_stored(&self, buffer: Value, readers: &[&Op]) -> bool {
        let reads_it = |op: &&Op| op.inputs.iter().any(|input| input.buffer == buffer);
        let mut all = self
            .steps
            .iter()
            .flat_map(|step| &step.ops)
            .filter(reads_it)
            .peekable();
        // A result that nothing reads is still computed.
        !self.is_temporary[buffer.id as usize]
            || all.peek().is_none()
            || !all.all(|op| readers.iter().any(|reader| std::ptr::eq(*reader, op)))
    }

    fn alone(&self, batch: &Batch) -> Option<Found> {
        // The kernel that interprets an expression does not keep up with memory.
        let is_slow = |op: &Op| {
            matches!(op.kind, Kind::Pointwise(_))
                && op.output.count() > self.target.tuning.elementwise.max_interpreted_elements
        };
        let is_single = batch.steps.len() == 1;
        (!is_single || self.ops(&batch.programs.concat()).into_iter().any(is_slow)).then_some(())?;
        let programs = batch
            .programs
            .iter()
            .map(|places| Program::new(&self.ops(places), self.target));
        let (programs, ops) = (
            programs.collect::<Option<Vec<_>>>()?,
            self.ops(&batch.programs.concat()),
        );
        let kernel = Kernel::of_programs(
            &programs,
            &|buffer| self.is_stored(buffer, &ops),
            self.target,
        )?;
        let kernels = Kernels {
            first: Some(kernel),
            linears: None,
        };
        let orders = (batch.programs.iter().zip(&programs))
            .flat_map(|(places, program)| orders_of(places, program));
        Some((
            shortcut(batch.steps.clone(), None, kernels, Vec::new()),
            orders.collect(),
        ))
    }

    /// For a step of linear layers, with the program that makes their input and those that go on
    /// from their outputs. Without either, it is worth a kernel only if it has several launches.
    fn around_linears(
        &self,
        before: Option<&Batch>,
        batch: &Batch,
        after: Option<&Batch>,
    ) -> Option<Found> {
        let (at, target) = (batch.steps.start, self.target);
        let (step, Group::Linears(outputs)) = (&self.steps[at], &self.steps[at].group) else {
            return None;
        };
        let (launches, input) = (
            LinearChoice::all(&step.ops, outputs, target),
            &step.ops[0].inputs[0],
        );
        let prologue = match before {
            Some(before) => Some(self.prologue(before, step)?),
            None => None,
        };
        let tails = match after {
            Some(after) => self.tails(after, step, outputs)?,
            None => Vec::new(),
        };
        let [earlier, later] = [before, after]
            .map(|batch| batch.map_or(Vec::new(), |batch| self.ops(&batch.programs.concat())));
        let mut readers = [&earlier[..], &later].concat();
        if prologue.is_some() {
            readers.extend(
                step.ops
                    .iter()
                    .filter(|op| op.inputs[0].buffer == input.buffer),
            );
        }
        // The blocks of one launch do not wait for each other.
        let is_apart = |op: &&Op| later.iter().all(|other| !conflict(op, other));
        earlier.iter().all(is_apart).then_some(())?;
        let is_stored = |buffer| self.is_stored(buffer, &readers);

        let conversion = launches.first()?.kernel.conversion();
        let is_alike = |launch: &LinearChoice<Symbol>| launch.kernel.conversion() == conversion;
        let mut within = prologue.as_ref().map(|program| (program, input));
        let first = match conversion.zip(within) {
            Some((form, prologue)) => {
                within = None;
                launches.iter().all(is_alike).then_some(())?;
                Some(Kernel::quantizing(prologue, form, &is_stored, target)?)
            }
            None => None,
        };
        let of_tails = Vec::from_iter(
            tails
                .iter()
                .map(|(output, buffer, program)| (*output, *buffer, program)),
        );
        let is_needed = within.is_some() || !tails.is_empty();
        let linears = (is_needed || launches.len() > 1)
            .then(|| Kernel::of_linears(&launches, within, &of_tails, &is_stored, target));
        let linears = linears.flatten();
        (linears.is_some() || (first.is_some() && !is_needed)).then_some(())?;

        let mut needed = Vec::new();
        let is_made_here = |view: &View| {
            step.ops.iter().any(|op| op.output.buffer == view.buffer)
                || (prologue.is_some() && view.buffer == input.buffer)
        };
        needed.extend(
            step.ops
                .iter()
                .flat_map(|op| &op.inputs)
                .filter(|view| !is_made_here(view))
                .map(|view| view.buffer),
        );
        needed.extend(
            outputs
                .iter()
                .map(|output| step.ops[output.last_op()].output.buffer)
                .filter(|&buffer| is_stored(buffer)),
        );
        let orders = (before.zip(prologue.as_ref()))
            .map(|(before, program)| orders_of(&before.programs[0], program).collect());
        let steps = before.unwrap_or(batch).steps.start..after.unwrap_or(batch).steps.end;
        Some((
            shortcut(steps, Some(at), Kernels { first, linears }, needed),
            orders.unwrap_or_default(),
        ))
    }

    fn prologue(&self, before: &Batch, step: &Step<Value>) -> Option<Program<'a, Value>> {
        let ([places], input) = (&before.programs[..], &step.ops[0].inputs[0]) else {
            return None;
        };
        let ops = self.ops(places);
        // Only the matmuls can wait for what it makes, and a norm of their own would come too late.
        let is_apart = |op: &Op| {
            let is_matmul = matches!(op.kind, Kind::Matmul | Kind::QMatmul(_));
            let mut others = op.inputs.iter().skip(is_matmul.into());
            !others.any(|view| ops.iter().any(|early| early.output.buffer == view.buffer))
                && !ops
                    .iter()
                    .any(|early| reads(early, &op.output) || may_overlap(&early.output, &op.output))
        };
        step.ops.iter().all(is_apart).then_some(())?;
        Program::in_rows(&ops, input.count() / *input.dims.last()?, self.target)
    }

    /// Each with the number and the buffer of the output that it reads.
    fn tails(
        &self,
        after: &Batch,
        step: &Step<Value>,
        outputs: &[LinearOutput],
    ) -> Option<Vec<(usize, Value, Program<'a, Value>)>> {
        let tail = |places: &Vec<Place>| {
            let ops = self.ops(places);
            let result_of = |output: &LinearOutput| &step.ops[output.last_op()].output;
            let number = (outputs.iter())
                .position(|output| ops.iter().any(|op| reads(op, result_of(output))))?;
            let result = result_of(&outputs[number]);
            // Each element is read by the thread that makes it, and nothing else of the step is.
            let is_own = |view: &View| {
                view.buffer == result.buffer && view.is_whole() && view.dtype == result.dtype
            };
            let is_apart = |op: &&Op| {
                let mut others = op
                    .inputs
                    .iter()
                    .filter(|view| !is_own(view))
                    .chain([&op.output]);
                op.output.count() == result.count()
                    && !others.any(|view| {
                        step.ops
                            .iter()
                            .any(|early| early.output.buffer == view.buffer)
                    })
                    && !step.ops.iter().any(|early| reads(early, &op.output))
            };
            (result.is_whole() && ops.iter().all(is_apart)).then_some(())?;
            let program = Program::new(&ops, self.target).filter(|program| program.is_flat)?;
            Some((number, result.buffer, program))
        };
        let tails = after
            .programs
            .iter()
            .map(tail)
            .collect::<Option<Vec<_>>>()?;
        Some(tails).filter(|tails| !tails.is_empty())
    }
}

fn orders_of<'a>(
    places: &'a [Place],
    program: &Program<Value>,
) -> impl Iterator<Item = (Place, RowOrder)> + 'a {
    let order = program.order;
    places.iter().map(move |&place| (place, order))
}

fn shortcut(
    steps: Range<usize>,
    linears: Option<usize>,
    kernels: Kernels<Value>,
    needed: Vec<Value>,
) -> Shortcut {
    let mut needed = Vec::from_iter(
        needed
            .into_iter()
            .chain(kernels.buffers())
            .map(|buffer| buffer.id),
    );
    needed.sort_unstable();
    needed.dedup();
    Shortcut {
        steps,
        linears,
        kernels,
        needed,
    }
}
