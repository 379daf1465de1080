//! Records ops on tensors that are only names.

use crate::arch::Target;
use crate::fusion::{Call, EntryId, Plan, Signatures, Stretch, Tape, Tracked};
use crate::ir::testing::Named;
use crate::ir::{Binary, DType, Kind, Normalize, Op, Reduction, Rope, Storage, Unary, View};
use crate::lower::{Memory, Step};
use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

pub type Tensor = View<Named>;

/// A buffer, and whether its tensor has been dropped.
pub type Handle = Rc<(Named, Cell<bool>)>;

impl Tracked for Handle {
    fn bytes(&self) -> usize {
        self.0.bytes()
    }

    fn was_dropped_on(&self, _: usize) -> bool {
        self.1.get()
    }
}

impl Default for Tape<Handle> {
    fn default() -> Self {
        Self::new(0)
    }
}

#[derive(Default)]
pub struct Session {
    tape: Tape<Handle>,
    signatures: Signatures,
    handles: Vec<Handle>,
    entries: HashMap<usize, EntryId>,
    /// By buffer: whether any op has mentioned it, or it is an input.
    is_used: Vec<bool>,
    pub buffers: Vec<Named>,
    pub held: Vec<Named>,
    pub ops: Vec<Op<Named>>,
    /// Each with the buffers that its numbers stand for, but for the temporaries.
    pub stretches: Vec<(Stretch, HashMap<u32, usize>)>,
}

impl Session {
    pub fn empty(&mut self, dims: &[usize]) -> Tensor {
        let buffer = Named::new(self.buffers.len(), 4 * dims.iter().product::<usize>());
        self.buffers.push(buffer);
        self.held.push(buffer);
        self.handles.push(Rc::new((buffer, Cell::new(false))));
        self.is_used.push(false);
        View::contiguous(buffer, DType::F32, 0, dims)
    }

    /// A tensor that is there before the first op.
    pub fn input(&mut self, dims: &[usize]) -> Tensor {
        let input = self.empty(dims);
        self.is_used[input.buffer.id] = true;
        input
    }

    pub fn write(&mut self, kind: Kind, inputs: &[&Tensor], output: &Tensor) {
        let op = Op {
            name: "test",
            kind,
            inputs: inputs.iter().copied().cloned().collect(),
            output: output.clone(),
            is_update: false,
        };
        let call = Call {
            name: op.name,
            kind: &op.kind,
            inputs: &Vec::from_iter(op.inputs.iter().map(View::operand)),
            output: op.output.operand().sized(),
            is_update: false,
        };
        if let Some(count) = self.tape.due() {
            self.cut(count);
        }
        let signature = self.signatures.get(&call, self.tape.len()).unwrap();
        for input in &op.inputs {
            let entry = self.entry(input);
            self.tape.read(entry, &signature);
        }
        let entry = self.entry(output);
        self.tape.push(signature, entry);
        self.ops.push(op);
    }

    pub fn op(&mut self, kind: Kind, inputs: &[&Tensor], dims: &[usize]) -> Tensor {
        let output = self.empty(dims);
        self.write(kind, inputs, &output);
        output
    }

    pub fn release(&mut self, tensors: &[&Tensor]) {
        for tensor in tensors {
            self.held.retain(|&buffer| buffer != tensor.buffer);
            self.handles[tensor.buffer.id].1.set(true);
        }
    }

    pub fn pending(&self) -> usize {
        self.tape.len()
    }

    pub fn tape(&self) -> &Tape<Handle> {
        &self.tape
    }

    pub fn flush(&mut self) {
        if self.pending() > 0 {
            self.cut(self.pending());
        }
    }

    fn entry(&mut self, tensor: &Tensor) -> EntryId {
        let id = tensor.buffer.id;
        let is_new = !std::mem::replace(&mut self.is_used[id], true);
        let add = || self.tape.add_entry(self.handles[id].clone(), is_new);
        *self.entries.entry(id).or_insert_with(add)
    }

    fn cut(&mut self, count: usize) {
        let (stretch, kept) = self.tape.cut(count, drop);
        let left = Vec::from_iter(self.tape.handles().map(|handle| handle.0.id));
        self.entries.retain(|id, _| left.contains(id));
        let kept = kept
            .iter()
            .map(|kept| (kept.number.into(), kept.handle.0.id));
        self.stretches.push((stretch, kept.collect()));
    }

    pub fn unary(&mut self, op: Unary, [a, b]: [f32; 2], x: &Tensor) -> Tensor {
        self.op(Kind::Unary(op, [a.into(), b.into()]), &[x], &x.dims)
    }

    pub fn binary(&mut self, op: Binary, x: &Tensor, y: &Tensor) -> Tensor {
        self.op(Kind::Binary(op), &[x, y], &x.dims)
    }

    /// Along the last dimension, and broadcast back.
    pub fn reduce(&mut self, op: Reduction, x: &Tensor) -> Tensor {
        let (last, mut dims) = (x.rank() - 1, x.dims.clone());
        dims[last] = 1;
        let mut result = self.op(Kind::Reduce(op), &[x], &dims);
        (result.dims[last], result.strides[last]) = (x.dims[last], 0);
        result
    }

    pub fn matmul(&mut self, lhs: &Tensor, rhs: &Tensor) -> Tensor {
        let (last, mut dims) = (lhs.rank() - 1, lhs.dims.clone());
        dims[last] = rhs.dims[last];
        self.op(Kind::Matmul, &[lhs, rhs], &dims)
    }

    /// With new weights.
    pub fn linear(&mut self, x: &Tensor, n: usize) -> Tensor {
        let weights = self.input(&[n, x.dims[1]]).transposed(0, 1);
        self.matmul(x, &weights)
    }

    pub fn rms_norm(&mut self, x: &Tensor) -> Tensor {
        let gain = self.input(&x.dims[x.rank() - 1..]);
        self.op(
            Kind::Normalize(Normalize::RmsNorm, 1e-5f32.into()),
            &[x, &gain],
            &x.dims,
        )
    }

    /// As Candle does it for contiguous tensors: a two-dimensional copy of each part.
    pub fn cat(&mut self, parts: &[&Tensor], dim: usize) -> Tensor {
        let mut dims = parts[0].dims.clone();
        dims[dim] = parts.iter().map(|part| part.dims[dim]).sum();
        let (whole, rows) = (self.empty(&dims), dims[..dim].iter().product());
        let (matrix, mut start) = (whole.reshaped(&[rows, whole.count() / rows]), 0);
        for part in parts {
            let part = part.reshaped(&[rows, part.count() / rows]);
            self.write(
                Kind::Copy,
                &[&part],
                &matrix.clone().narrowed(1, start, part.dims[1]),
            );
            start += part.dims[1];
        }
        whole
    }

    pub fn attention(&mut self, q: &Tensor, k: &Tensor, v: &Tensor) -> Tensor {
        let scores = self.matmul(q, &k.clone().transposed(2, 3));
        let scaled = self.unary(Unary::Affine, [0.25, 0.], &scores);
        self.release(&[&scores]);
        let softmax = Kind::Normalize(Normalize::Softmax, 0f32.into());
        let weights = self.op(softmax, &[&scaled], &scaled.dims);
        let output = self.matmul(&weights, v);
        self.release(&[&scaled, &weights]);
        output
    }

    /// One token through a Llama layer with GQA, dropping tensors where its code does.
    pub fn decoder_layer(&mut self, x: Tensor, cache: &mut [Tensor; 2], table: &Tensor) -> Tensor {
        let (width, position) = (HEADS * HEAD_DIM, cache[0].dims[2]);
        let normed = self.rms_norm(&x);
        let [q, k, v] = [HEADS, KEY_HEADS, KEY_HEADS].map(|heads| {
            (self.linear(&normed, heads * HEAD_DIM)).reshaped(&[1, heads, 1, HEAD_DIM])
        });
        let [turned_q, turned_k] = [&q, &k].map(|heads| {
            let row = table.clone().narrowed(0, position, 1);
            let row = row.repeated(0, heads.dims[1]).repeated(0, 1);
            self.op(Kind::Rope(Rope::NeoX), &[heads, &row, &row], &heads.dims)
        });
        let extended =
            [(&cache[0], &turned_k), (&cache[1], &v)].map(|(old, new)| self.cat(&[old, new], 2));
        let old = std::mem::replace(cache, extended);
        self.release(&[&old[0], &old[1]]);
        let [keys, values] = cache.each_ref().map(|heads| {
            let repeated = self.cat(&[heads; HEADS / KEY_HEADS], 2);
            repeated.reshaped(&[1, HEADS, position + 1, HEAD_DIM])
        });
        let attended = self.attention(&turned_q, &keys, &values);
        let projected = self.linear(&attended.reshaped(&[1, width]), width);
        self.release(&[&q, &k, &v, &turned_q, &turned_k, &keys, &values, &attended]);
        let middle = self.binary(Binary::Add, &projected, &x);

        let renormed = self.rms_norm(&middle);
        let [gate, up] = [0; 2].map(|_| self.linear(&renormed, 3 * width));
        let activated = self.unary(Unary::Silu, [0.; 2], &gate);
        let hidden = self.binary(Binary::Mul, &activated, &up);
        let down = self.linear(&hidden, width);
        self.release(&[&gate, &up, &activated, &hidden]);
        let output = self.binary(Binary::Add, &down, &middle);
        self.release(&[&x, &normed, &projected, &middle, &renormed, &down]);
        output
    }

    /// One token of a model whose caches hold `position` others.
    pub fn decoded_token(layers: usize, position: usize) -> Self {
        let mut session = Self::default();
        let (mut x, table) = (
            session.input(&[1, HEADS * HEAD_DIM]),
            session.input(&[4096, HEAD_DIM / 2]),
        );
        for _ in 0..layers {
            let mut cache = [0; 2].map(|_| session.input(&[1, KEY_HEADS, position, HEAD_DIM]));
            x = session.decoder_layer(x, &mut cache, &table);
        }
        session.flush();
        session
    }
}

const HEADS: usize = 4;
const KEY_HEADS: usize = 2;
const HEAD_DIM: usize = 16;

/// The plan, and its steps for the stretch's own numbers.
pub fn compile(stretch: &Stretch, target: &Target) -> (Plan, Vec<Step<Memory>>) {
    let (key, numbers) = stretch.to_key();
    let plan = Plan::compile(&key, &numbers, target);
    let steps = plan.steps_for(&numbers, target).unwrap();
    (plan, steps)
}
