//! One run of a plan: giving its buffers memory, launching its steps, and handing on verdicts.

use super::client::Origin;
use super::context::Context;
use super::faults::Inherited;
use super::plan_cache::Cached;
use super::slot::Handle;
use super::stream::GpuStream;
use super::verdict::Verdict;
use crate::arch::Target;
use crate::error::{Error, Result};
use crate::fusion::{Kept, Shortcut};
use crate::ir::Op;
use crate::lower::{BoundStep, Launcher, Memory, Step};
use crate::memory::{Block, Packing};
use crate::settings::Compilation;
use candle_kernels::hip::args::Address;

/// A place in [`Run::verdicts`], counted from 1. Handing on a number costs less than a verdict.
type Mark = u16;
const SOUND: Mark = 0;

/// A buffer of the stretch.
#[derive(Clone, Copy)]
struct Local {
    address: Address,
    gain: f32,
    mark: Mark,
    /// Whether it has anything to keep if an update fails.
    is_written: bool,
    owner: Owner,
}

/// What keeps a buffer's memory.
#[derive(Clone, Copy)]
enum Owner {
    /// It is a temporary with no memory, or the run is done with it.
    Nobody,
    /// Places in [`Run::handles`] and [`Run::blocks`].
    Handle(u16),
    Block(u16),
}

/// The run has stopped for lack of memory, which other pending work may free. It can go on later.
pub struct Starved;

/// The executor keeps one that has finished, so that the next needs no allocation on the host.
pub struct Run {
    context: &'static Context,
    locals: Vec<Local>,
    handles: Vec<Option<Handle>>,
    /// Of the temporaries.
    blocks: Vec<Block>,
    /// Each with whether an op of this run has had it.
    verdicts: Vec<(Verdict, bool)>,
    /// The next step, and if that is being run op by op, its next op.
    pub position: (usize, Option<usize>),
    /// Whether any buffer's op could not be launched. If none, no step need look at its inputs.
    has_unwritten: bool,
}

/// What a run is done with.
pub struct Means<'a> {
    pub stream: &'a mut GpuStream,
    pub origin: &'a Origin,
    pub target: &'a Target,
    pub compilation: Compilation,
    /// Whether the next launch must fail if memory is short, because nothing more can be freed.
    pub is_last_try: bool,
}

impl Run {
    pub fn new(context: &'static Context) -> Self {
        Self {
            context,
            locals: Vec::new(),
            handles: Vec::new(),
            blocks: Vec::new(),
            verdicts: Vec::new(),
            position: (0, None),
            has_unwritten: false,
        }
    }

    /// Call it only once all earlier work on these buffers has been launched.
    pub fn begin(&mut self, kept: Vec<Kept<Handle>>, bytes: &[usize], origin: &Origin) {
        let temporary = Local {
            address: Address(0),
            gain: 1.,
            mark: SOUND,
            is_written: false,
            owner: Owner::Nobody,
        };
        self.locals.resize(bytes.len(), temporary);
        for Kept { handle, number, .. } in kept {
            let address = handle.address();
            self.locals[usize::from(number)] = Local {
                address,
                gain: handle.gain(),
                mark: handle
                    .verdict()
                    .map_or(SOUND, |verdict| self.mark_for(verdict)),
                is_written: address != Address(0) || handle.bytes == 0,
                owner: Owner::Handle(self.handles.len() as u16),
            };
            self.handles.push(Some(handle));
        }
        if !origin.missed_updates.is_empty() {
            self.mark_missed_updates(origin);
        }
    }

    #[cold]
    fn mark_missed_updates(&mut self, origin: &Origin) {
        for buffer in 0..self.locals.len() {
            if let Some(verdict) = self
                .handle(buffer)
                .and_then(|slot| origin.missed_updates.of(slot))
            {
                self.locals[buffer].mark = self.mark_for(verdict);
            }
        }
    }

    /// For a run that has finished, and so has freed each block after its last step.
    pub fn clear(&mut self) {
        self.locals.clear();
        self.handles.clear();
        self.blocks.clear();
        self.verdicts.clear();
        (self.position, self.has_unwritten) = ((0, None), false);
    }

    /// `None` for a temporary, and for a buffer that the run is done with.
    #[inline]
    pub fn handle(&self, buffer: usize) -> Option<&Handle> {
        match self.locals[buffer].owner {
            Owner::Handle(at) => self.handles[usize::from(at)].as_ref(),
            _ => None,
        }
    }

    /// Those that its ops have had since the last call, for their thread to hear of.
    pub fn new_verdicts(&mut self) -> impl Iterator<Item = &Verdict> {
        let verdicts = self.verdicts.iter_mut();
        verdicts.filter_map(|(verdict, is_new)| std::mem::take(is_new).then_some(&*verdict))
    }

    pub fn advance(
        &mut self,
        cached: &mut Cached,
        means: &mut Means,
    ) -> std::result::Result<(), Starved> {
        while self.position.0 < cached.bound.steps.len() {
            let starts_here = |shortcut: &Shortcut| (shortcut.steps.start, None) == self.position;
            let shortcut = cached.plan.shortcuts.iter().position(starts_here);
            if shortcut.is_some_and(|number| self.take_shortcut(cached, number, means)) {
                continue;
            }
            let (step, bytes) = (
                &mut cached.bound.steps[self.position.0],
                &cached.bound.bytes[..],
            );
            let lifetimes = &cached.plan.lifetimes[self.position.0];
            if self.position.1.is_none()
                && !self.try_step(step, (&lifetimes.needed, bytes), means)?
            {
                self.position.1 = Some(0);
            }
            // A group that cannot run goes op by op, so that a failure finds the op it is due to.
            while let Some(op) = self.position.1.and_then(|at| step.step.ops.get(at)) {
                let needed = Vec::from_iter(op.views().map(|view| view.buffer.id));
                let mut alone = BoundStep::new(Step::single(op.clone()), means.target);
                self.try_step(&mut alone, (&needed, bytes), means)?;
                self.position.1 = self.position.1.map(|at| at + 1);
            }
            (lifetimes.ended.iter()).for_each(|&buffer| self.release(buffer as usize));
            self.position = (self.position.0 + 1, None);
        }
        Ok(())
    }

    /// False if its kernels are not ready, or anything is amiss. The steps then go one by one, and
    /// a failure finds the op that it is due to.
    fn take_shortcut(&mut self, cached: &mut Cached, number: usize, means: &mut Means) -> bool {
        let (shortcut, context, stream) = (
            &cached.plan.shortcuts[number],
            self.context,
            &mut *means.stream,
        );
        if self.has_unwritten || means.compilation == Compilation::Off {
            return false;
        }
        let kernels = &mut cached.kernels[number];
        if kernels.is_empty() {
            kernels.extend(
                shortcut
                    .kernels
                    .sources()
                    .map(|source| stream.generated.get(source, context)),
            );
        }
        stream.ready.clear();
        for kernel in kernels.iter() {
            let function = stream
                .generated
                .function(kernel, context, means.compilation);
            stream
                .ready
                .extend(function.map(|function| (function, kernel.name())));
        }
        if stream.ready.len() < kernels.len()
            || self.provide(&shortcut.needed, &cached.bound.bytes).is_err()
        {
            return false;
        }
        let steps = &mut cached.bound.steps;
        shortcut
            .linears
            .inspect(|&at| self.place(&mut steps[at].step));
        stream.op_name = steps[shortcut.linears.unwrap_or(shortcut.steps.start)]
            .step
            .ops[0]
            .name;
        let mut launcher = Launcher {
            op_name: stream.op_name,
            stream,
            target: means.target,
        };
        let linears = shortcut.linears.map(|at| &steps[at].step);
        let address_of = |buffer: u32| self.locals[buffer as usize].address;
        if cached.bound.shortcuts[number]
            .lower(&mut launcher, linears, address_of)
            .is_err()
        {
            return false;
        }
        for at in shortcut.steps.clone() {
            (steps[at].step.ops.iter()).for_each(|op| self.mark_launched(op, SOUND));
            (cached.plan.lifetimes[at].ended.iter())
                .for_each(|&buffer| self.release(buffer as usize));
        }
        (self.position.0, means.is_last_try) = (shortcut.steps.end, false);
        true
    }

    /// False if it is a group of ops that could not run together. It takes the buffers that the
    /// step needs, and the sizes of all.
    fn try_step(
        &mut self,
        step: &mut BoundStep,
        buffers: (&[u32], &[usize]),
        means: &mut Means,
    ) -> std::result::Result<bool, Starved> {
        let is_blocked = self.has_unwritten && step.step.ops.iter().any(|op| self.is_blocked(op));
        let outcome = match is_blocked {
            true => Err(None),
            false => self.launch(step, buffers, means).map_err(Some),
        };
        // Even if the step failed, a launch may write to the cell, so no other must get it.
        let has_cell = std::mem::take(&mut means.stream.has_taken_cell);
        let checked = has_cell.then(|| self.context.faults.open(Inherited::new()));
        let Err(error) = outcome else {
            means.is_last_try = false;
            let checked = checked.map_or(SOUND, |verdict| self.mark_for(verdict));
            (step.step.ops.iter()).for_each(|op| self.mark_launched(op, checked));
            if self.has_unwritten {
                // An op that ran was not blocked, so it has overwritten any update that was missed.
                let outputs = step.step.ops.iter().map(|op| op.output.buffer.id as usize);
                (outputs.filter_map(|output| self.handle(output)))
                    .for_each(|slot| means.origin.missed_updates.set(slot, None));
            }
            return Ok(true);
        };
        let may_wait = |error| !means.is_last_try && self.context.memory.may_have_room_later(error);
        match &step.step.ops[..] {
            _ if error.as_ref().is_some_and(may_wait) => return Err(Starved),
            [op] => self.mark_unwritten(op, error, means.origin),
            _ => return Ok(false),
        }
        means.is_last_try = false;
        Ok(true)
    }

    #[inline]
    fn launch(
        &mut self,
        step: &mut BoundStep,
        (needed, bytes): (&[u32], &[usize]),
        means: &mut Means,
    ) -> Result<()> {
        self.provide(needed, bytes)?;
        self.place(&mut step.step);
        means.stream.op_name = step.step.ops[0].name;
        step.lower(means.target, means.stream)
    }

    #[inline]
    fn provide(&mut self, needed: &[u32], bytes: &[usize]) -> Result<()> {
        for buffer in needed.iter().map(|&buffer| buffer as usize) {
            if self.locals[buffer].address == Address(0) {
                self.allocate(buffer, bytes[buffer])?;
            }
        }
        Ok(())
    }

    /// Gives the step's views their addresses.
    #[inline]
    fn place(&self, step: &mut Step<Memory>) {
        let place = |memory: &mut Memory| {
            let local = &self.locals[memory.id as usize];
            (memory.address, memory.gain) = (local.address, local.gain);
        };
        for op in &mut step.ops {
            op.inputs
                .iter_mut()
                .for_each(|input| place(&mut input.buffer));
            place(&mut op.output.buffer);
        }
    }

    fn allocate(&mut self, buffer: usize, bytes: usize) -> Result<()> {
        self.locals[buffer].address = match self.handle(buffer) {
            Some(slot) => slot.allocate()?,
            None if bytes == 0 => return Ok(()),
            None => {
                let block = self.context.memory.allocate(bytes, Packing::Loose)?;
                self.locals[buffer].owner = Owner::Block(self.blocks.len() as u16);
                self.blocks.push(block);
                block.address
            }
        };
        Ok(())
    }

    #[inline(always)]
    fn release(&mut self, buffer: usize) {
        match std::mem::replace(&mut self.locals[buffer].owner, Owner::Nobody) {
            Owner::Nobody => {}
            Owner::Handle(at) => self.handles[usize::from(at)] = None,
            Owner::Block(at) => self.context.memory.free(self.blocks[usize::from(at)]),
        }
    }

    fn mark_for(&mut self, verdict: Verdict) -> Mark {
        let known = self
            .verdicts
            .iter()
            .position(|(known, _)| *known == verdict);
        self.has_unwritten |= verdict.is_unwritten();
        1 + known.unwrap_or_else(|| {
            self.verdicts.push((verdict, false));
            self.verdicts.len() - 1
        }) as Mark
    }

    /// The verdicts on all that the op's result depends on.
    fn inherited(&self, op: &Op<Memory>) -> Inherited {
        let written = op.output.count().saturating_mul(op.output.dtype.size());
        let keeps_output = op.kind.is_scatter() || written < op.output.buffer.bytes;
        let views = op.inputs.iter().chain(keeps_output.then_some(&op.output));
        let mut verdicts = Inherited::new();
        for mark in views.map(|view| self.locals[view.buffer.id as usize].mark) {
            let verdict = self.verdict_at(mark);
            verdicts.extend(
                verdict
                    .filter(|verdict| !verdicts.contains(verdict))
                    .cloned(),
            );
        }
        verdicts
    }

    fn is_blocked(&self, op: &Op<Memory>) -> bool {
        self.inherited(op).iter().any(Verdict::is_unwritten)
    }

    /// `checked` is the verdict on the ids that its launch has checked.
    #[inline]
    fn mark_launched(&mut self, op: &Op<Memory>, checked: Mark) {
        // Nearly always there is one verdict at most: that on the token's own id.
        let (mut mark, mut is_simple, locals) = (checked, true, &self.locals[..]);
        for input in &op.inputs {
            let other = locals[input.buffer.id as usize].mark;
            if other != SOUND && other != mark {
                is_simple &= mark == SOUND;
                mark = other;
            }
        }
        let output = op.output.buffer.id as usize;
        let old = self.locals[output].mark;
        self.locals[output].is_written = true;
        if !is_simple || (old != SOUND && old != mark) {
            mark = self.joined_mark(op, checked);
        }
        self.note(mark);
        if mark != old {
            self.set_mark(output, mark);
        }
    }

    #[inline(never)]
    fn joined_mark(&mut self, op: &Op<Memory>, checked: Mark) -> Mark {
        let (mut verdicts, own) = (self.inherited(op), self.verdict_at(checked));
        verdicts.extend(own.filter(|own| !verdicts.contains(own)).cloned());
        (self.context.faults.join(verdicts)).map_or(SOUND, |verdict| self.mark_for(verdict))
    }

    fn verdict_at(&self, mark: Mark) -> Option<&Verdict> {
        let found = self.verdicts.get(usize::from(mark).wrapping_sub(1));
        found.map(|(verdict, _)| verdict)
    }

    #[cold]
    fn mark_unwritten(&mut self, op: &Op<Memory>, error: Option<Error>, origin: &Origin) {
        let error = error.map(|cause| Error::deferred(op.name, cause));
        let mark = self.mark_for(Verdict::unwritten(&self.inherited(op), error));
        self.note(mark);
        let output = op.output.buffer.id as usize;
        if !(op.is_update && self.locals[output].is_written) {
            return self.set_mark(output, mark);
        }
        self.locals[output].mark = mark;
        if let Some(slot) = self.handle(output) {
            let verdict = self.verdicts[usize::from(mark) - 1].0.clone();
            origin.missed_updates.set(slot, Some(verdict));
        }
    }

    #[inline]
    fn note(&mut self, mark: Mark) {
        if let Some((_, is_new)) = self.verdicts.get_mut(usize::from(mark).wrapping_sub(1)) {
            *is_new = true;
        }
    }

    #[inline]
    fn set_mark(&mut self, buffer: usize, mark: Mark) {
        self.locals[buffer].mark = mark;
        if let Some(slot) = self.handle(buffer) {
            slot.set_verdict(self.verdict_at(mark).cloned());
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        (0..self.locals.len()).for_each(|buffer| self.release(buffer));
    }
}
