//! The compiler: a pure function from a stretch to a plan.

use super::graph::{Graph, Miss, Value};
use super::schedule::schedule;
use super::shortcuts::{self, Shortcut};
use super::stretch::Key;
use super::{epilogues, patterns, pointwise};
use crate::arch::Target;
use crate::codegen::BoundKernels;
use crate::ir::{trace, Bindings, Guards, Op, Size, Symbol, View};
use crate::lower::{BoundStep, Memory, Step};

/// What was decided about a stretch. Its sizes, offsets and scalars are symbols.
pub struct Plan {
    steps: Vec<Step<Value>>,
    /// In the order of their steps.
    pub shortcuts: Vec<Shortcut>,
    pub misses: Vec<Miss>,
    /// For each step.
    pub lifetimes: Vec<Lifetimes>,
    /// For each step, those that it depends on.
    symbols: Vec<Vec<Symbol>>,
    /// Of each buffer.
    bytes: Vec<Symbol>,
    guards: Guards,
}

/// Buffers, by their numbers in the stretch.
#[derive(Debug, Default, PartialEq)]
pub struct Lifetimes {
    /// Those that the step's launch reads or writes, and so must have memory.
    pub needed: Vec<u32>,
    /// Those that no later step mentions.
    pub ended: Vec<u32>,
}

/// A plan for some numbers. Its steps have no addresses until they are run.
#[derive(Debug, Default)]
pub struct BoundPlan {
    pub steps: Vec<BoundStep>,
    pub shortcuts: Vec<BoundKernels>,
    /// Of each buffer.
    pub bytes: Vec<usize>,
    bindings: Option<Bindings>,
}

impl Plan {
    pub fn compile(key: &Key, numbers: &[usize], target: &Target) -> Self {
        let ((steps, shortcuts, misses), guards) = trace(numbers, |numbers| {
            let mut graph = Graph::new(key, numbers, target);
            // Expressions take any elementwise ops, so the patterns have theirs first.
            patterns::rewrite(&mut graph);
            for at in graph.places() {
                epilogues::apply(&mut graph, at);
                while pointwise::apply(&mut graph, at).is_some() {}
            }
            let (mut steps, batches) = schedule(&mut graph);
            let shortcuts = shortcuts::find(&mut steps, &batches, graph.is_temporary, target);
            (steps, shortcuts, graph.misses)
        });
        let mut bytes = vec![Symbol::ZERO; key.buffer_count()];
        for view in steps.iter().flat_map(|step| &step.ops).flat_map(Op::views) {
            bytes[view.buffer.id as usize] = view.buffer.bytes;
        }
        Self {
            lifetimes: lifetimes(&steps, key.buffer_count()),
            symbols: steps.iter().map(symbols_of).collect(),
            steps,
            shortcuts,
            misses,
            bytes,
            guards,
        }
    }

    /// Binds the plan to the numbers of a stretch that has its key, unless compiling that stretch
    /// would give another plan. `bound` is new, or was bound by this plan: then only the steps
    /// whose numbers have changed are done again.
    #[must_use]
    pub fn bind(&self, bound: &mut BoundPlan, numbers: &[usize], target: &Target) -> bool {
        let Some(bindings) = self.guards.bind(numbers) else {
            return false;
        };
        let bind = |step: &Step<Value>| {
            let ops = step.ops.iter().map(|op| bind_op(op, &bindings)).collect();
            let group = step.group.clone();
            BoundStep::new(Step { ops, group }, target)
        };
        let is_stale = |at: usize| {
            let has_changed = |old: &Bindings| {
                let mut symbols = self.symbols[at].iter();
                symbols.any(|&symbol| old.value_of(symbol) != bindings.value_of(symbol))
            };
            bound.bindings.as_ref().is_none_or(has_changed)
        };
        for (at, step) in self
            .steps
            .iter()
            .enumerate()
            .filter(|(at, _)| is_stale(*at))
        {
            put(&mut bound.steps, at, bind(step));
        }
        for (at, shortcut) in self.shortcuts.iter().enumerate() {
            if shortcut.steps.clone().any(is_stale) {
                let linears = shortcut.linears.map(|at| &bound.steps[at].step);
                let kernels =
                    (shortcut.kernels).bind(&bindings, |buffer| buffer.id, linears, target);
                put(&mut bound.shortcuts, at, kernels);
            }
        }
        bound.bytes.clear();
        (bound.bytes).extend(self.bytes.iter().map(|&bytes| bindings.value_of(bytes)));
        bound.bindings = Some(bindings);
        true
    }

    #[cfg(any(test, all(feature = "rocm", debug_assertions)))]
    pub fn sources(&self) -> impl Iterator<Item = &crate::codegen::Source> {
        self.shortcuts
            .iter()
            .flat_map(|shortcut| shortcut.kernels.sources())
    }

    /// `None` where [`bind`](Self::bind) refuses.
    #[cfg(any(test, all(feature = "rocm", debug_assertions)))]
    pub fn steps_for(&self, numbers: &[usize], target: &Target) -> Option<Vec<Step<Memory>>> {
        let mut bound = BoundPlan::default();
        let is_bound = self.bind(&mut bound, numbers, target);
        is_bound.then(|| bound.steps.into_iter().map(|bound| bound.step).collect())
    }
}

fn symbols_of(step: &Step<Value>) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    for op in &step.ops {
        op.kind.map(&mut |symbol| symbols.push(symbol));
        for view in op.views() {
            symbols.extend([view.buffer.bytes, view.offset]);
            symbols.extend(view.dims.iter().chain(&view.strides));
        }
    }
    Symbol::keep_distinct_variables(&mut symbols);
    symbols
}

/// `at` is the place of an item, or the one after the last.
fn put<T>(items: &mut Vec<T>, at: usize, item: T) {
    match items.get_mut(at) {
        Some(old) => *old = item,
        None => items.push(item),
    }
}

fn bind_op(op: &Op<Value>, bindings: &Bindings) -> Op<Memory> {
    let mut value_of = |symbol| bindings.value_of(symbol);
    let bind = |view: &View<Value>| {
        let memory = Memory {
            id: view.buffer.id,
            bytes: value_of(view.buffer.bytes),
            ..Memory::default()
        };
        view.map(memory, value_of)
    };
    Op {
        name: op.name,
        inputs: op.inputs.iter().map(bind).collect(),
        output: bind(&op.output),
        kind: op.kind.map(&mut value_of),
        is_update: op.is_update,
    }
}

fn lifetimes(steps: &[Step<Value>], buffers: usize) -> Vec<Lifetimes> {
    let mut is_used_later = vec![false; buffers];
    let of_step = |step: &Step<Value>| {
        let views = step.ops.iter().flat_map(Op::views);
        let mut needed = Vec::from_iter(views.map(|view| view.buffer.id));
        needed.sort_unstable();
        needed.dedup();
        let mut ended = needed.clone();
        ended.retain(|&id| !std::mem::replace(&mut is_used_later[id as usize], true));
        for (_, op) in (step.ops.iter().enumerate()).filter(|(index, _)| !step.writes(*index)) {
            needed.retain(|&id| id != op.output.buffer.id);
        }
        Lifetimes { needed, ended }
    };
    let mut all = Vec::from_iter(steps.iter().rev().map(of_step));
    all.reverse();
    all
}
