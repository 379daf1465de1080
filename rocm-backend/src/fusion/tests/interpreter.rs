//! What ops mean, element by element in f64.

use super::session::{compile, Session};
use crate::arch::Target;
use crate::ir::testing::offsets;
use crate::ir::{Action, Binary, Kind, Normalize, Op, Reduction, Scalar, Storage, Unary, View};
use crate::lower::{Group, Memory};

type Buffers = Vec<Vec<f64>>;

fn unary(op: Unary, [factor, addend]: [Scalar; 2], x: f64) -> f64 {
    match op {
        Unary::Affine => x * f64::from(factor.to_f32()) + f64::from(addend.to_f32()),
        Unary::Exp => x.exp(),
        Unary::Silu => x / (1. + (-x).exp()),
        Unary::Sqr => x * x,
        Unary::Sqrt => x.sqrt(),
        Unary::Tanh => x.tanh(),
        Unary::Sin => x.sin(),
        _ => unimplemented!("{op:?}"),
    }
}

fn binary(op: Binary, x: f64, y: f64) -> f64 {
    match op {
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div => x / y,
        _ => unimplemented!("{op:?}"),
    }
}

fn softmax(row: &[f64]) -> Vec<f64> {
    let peak = row.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = row.iter().map(|x| (x - peak).exp()).sum();
    row.iter().map(|x| (x - peak).exp() / total).collect()
}

fn norm(row: &[f64], op: Normalize, epsilon: Scalar, gain: Option<&Vec<f64>>) -> Vec<f64> {
    let mean = |values: &mut dyn Iterator<Item = f64>| values.sum::<f64>() / row.len() as f64;
    let centre = match op {
        Normalize::Softmax => return softmax(row),
        Normalize::RmsNorm => 0.,
        Normalize::LayerNorm => mean(&mut row.iter().copied()),
    };
    let variance = mean(&mut row.iter().map(|x| (x - centre).powi(2)));
    let scale = |at: usize| {
        gain.map_or(1., |gain| gain[at]) / (variance + f64::from(epsilon.to_f32())).sqrt()
    };
    (0..row.len())
        .map(|at| (row[at] - centre) * scale(at))
        .collect()
}

/// The output's elements, from those of the inputs. All are in row-major order.
fn evaluate<B: Storage<Size = usize>>(op: &Op<B>, x: &[Vec<f64>]) -> Vec<f64> {
    let each = |value: &dyn Fn(usize) -> f64| (0..op.output.count()).map(value).collect();
    let last = |view: &View<B>| view.dims[view.rank() - 1];
    let rows = || x[0].chunks(last(&op.inputs[0]));
    match op.kind {
        Kind::Copy => x[0].clone(),
        Kind::Fill(value) => each(&|_| value.to_f32().into()),
        Kind::Unary(op, scalars) => each(&|at| unary(op, scalars, x[0][at])),
        Kind::Binary(op) => each(&|at| binary(op, x[0][at], x[1][at])),
        Kind::Pointwise(expr) => each(&|at| {
            let mut inputs = x.iter().map(|input| input[at]);
            let first = inputs.next().unwrap();
            expr.steps().iter().fold(first, |value, step| match step.0 {
                Action::Cast => value,
                Action::Unary(op, scalars) => unary(op, scalars, value),
                Action::Binary(op) => binary(op, value, inputs.next().unwrap()),
                Action::Swapped(op) => binary(op, inputs.next().unwrap(), value),
            })
        }),
        Kind::Reduce(Reduction::Sum) => rows().map(|row| row.iter().sum()).collect(),
        Kind::Reduce(Reduction::Max) => rows()
            .map(|row| row.iter().copied().fold(f64::MIN, f64::max))
            .collect(),
        Kind::Normalize(op, epsilon) => rows()
            .flat_map(|row| norm(row, op, epsilon, x.get(1)))
            .collect(),
        Kind::Rope(_) => each(&|at| {
            let half = last(&op.output) / 2;
            let angle = at / (2 * half) * half + at % half;
            let other = match at % (2 * half) < half {
                true => -x[0][at + half],
                false => x[0][at - half],
            };
            x[0][at] * x[1][angle] + other * x[2][angle]
        }),
        Kind::Matmul => each(&|at| {
            let (m, n, k) = (
                op.output.dims[op.output.rank() - 2],
                last(&op.output),
                last(&op.inputs[0]),
            );
            let terms =
                (0..k).map(|i| x[0][at / n * k + i] * x[1][(at / n / m * k + i) * n + at % n]);
            terms.sum()
        }),
        Kind::Attention(attention, _) => {
            let (q, k) = (&op.inputs[0].dims, &op.inputs[1].dims);
            let attend = |(row, query): (usize, &[f64])| {
                let head = |input: usize| {
                    x[input]
                        .chunks(k[2] * k[3])
                        .nth(row / q[2] / (q[1] / k[1]))
                        .unwrap()
                };
                let score = |key: &[f64]| key.iter().zip(query).map(|(a, b)| a * b).sum::<f64>();
                let scale = f64::from(attention.scale.to_f32());
                let weights = softmax(&Vec::from_iter(
                    head(1).chunks(k[3]).map(|key| scale * score(key)),
                ));
                let column = |at| {
                    (0..k[2])
                        .map(|key| weights[key] * head(2)[key * k[3] + at])
                        .sum()
                };
                Vec::from_iter((0..k[3]).map(column))
            };
            rows().enumerate().flat_map(attend).collect::<Vec<f64>>()
        }
        kind => unimplemented!("{kind:?}"),
    }
}

fn run<B: Storage<Size = usize>>(op: &Op<B>, buffers: &mut Buffers, place: impl Fn(B) -> usize) {
    let read = |view: &View<B>| {
        Vec::from_iter(
            offsets(view)
                .iter()
                .map(|&at| buffers[place(view.buffer)][at]),
        )
    };
    let result = evaluate(op, &Vec::from_iter(op.inputs.iter().map(read)));
    for (at, value) in offsets(&op.output).into_iter().zip(result) {
        buffers[place(op.output.buffer)][at] = value;
    }
}

fn initial(session: &Session) -> Buffers {
    let value = |seed: usize| (seed.pow(2) * 2_654_435_761 % 2003) as f64 / 2003. - 0.4;
    let buffers = session.buffers.iter();
    Vec::from_iter(buffers.map(|buffer| {
        (0..buffer.bytes() / 4)
            .map(|at| value(at + 131 * buffer.id))
            .collect()
    }))
}

/// The ops one by one, as they were recorded.
pub fn run_ops(session: &Session) -> Buffers {
    let mut buffers = initial(session);
    (session.ops.iter()).for_each(|op| run(op, &mut buffers, |buffer| buffer.id));
    buffers
}

/// The plans. What they leave unwritten, or have freed, is gone for the steps that follow.
pub fn run_plans(session: &Session, target: &Target) -> Buffers {
    let mut buffers = initial(session);
    for (stretch, kept) in &session.stretches {
        let ((plan, steps), mut places) = (compile(stretch, target), kept.clone());
        for view in steps.iter().flat_map(|step| &step.ops).flat_map(Op::views) {
            places.entry(view.buffer.id).or_insert_with(|| {
                buffers.push(vec![f64::NAN; view.buffer.bytes / 4]);
                buffers.len() - 1
            });
        }
        for (step, lifetimes) in steps.iter().zip(&plan.lifetimes) {
            let mut ops = Vec::from_iter(&step.ops);
            // These run at once, so any order must do.
            if matches!(step.group, Group::MultiTensor | Group::RopesAndCopies) {
                ops.reverse();
            }
            (ops.iter()).for_each(|op| run(op, &mut buffers, |memory: Memory| places[&memory.id]));
            let outputs = ops.iter().map(|op| &op.output.buffer.id);
            let unwritten = outputs.filter(|id| !lifetimes.needed.contains(id));
            let freed = lifetimes.ended.iter().filter(|id| !kept.contains_key(id));
            unwritten
                .chain(freed)
                .for_each(|id| buffers[places[id]].clear());
        }
    }
    buffers
}
