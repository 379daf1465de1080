//! A step of a plan: one op, or several that share a launch.

use super::attention::AttentionChoice;
use super::conv::{ConvChoice, Convolution};
use super::launcher::{Launcher, Memory, Op, Stream};
use super::matmul::{LinearLaunch, LinearOutput, MatmulChoice};
use super::rope_copy::RopeCopyLaunch;
use super::row_order::RowOrder;
use crate::arch::Target;
use crate::error::{Error, Result};
use crate::ir::{self, Kind, Storage};

#[derive(Clone, Debug, PartialEq)]
pub struct Step<B: Storage> {
    /// In an order in which they could run one by one.
    pub ops: Vec<ir::Op<B>>,
    pub group: Group,
}

/// How a step's ops share a launch.
#[derive(Clone, Debug, PartialEq)]
pub enum Group {
    Single,
    /// One op, which adds up its rows in this order.
    InOrder(RowOrder),
    /// Independent pointwise ops on small tensors.
    MultiTensor,
    RopesAndCopies,
    /// Linear layers of one input, with the pointwise ops on their results. If the first op is an
    /// RMS norm, it makes that input. Only the outputs that are listed get written.
    Linears(Vec<LinearOutput>),
}

/// A step whose numbers are known, with the algorithm for them. Only its addresses may change.
#[derive(Debug)]
pub struct BoundStep {
    pub step: Step<Memory>,
    algo: Algo,
}

#[derive(Debug)]
enum Algo {
    /// The op has only one.
    Fixed,
    Matmul(MatmulChoice),
    Attention(AttentionChoice),
    Conv(ConvChoice),
    Linears(Vec<LinearLaunch>),
    RopesAndCopies(Box<RopeCopyLaunch>),
}

impl<B: Storage> Step<B> {
    pub fn single(op: ir::Op<B>) -> Self {
        Self {
            ops: vec![op],
            group: Group::Single,
        }
    }

    /// Whether op number `index` leaves its result in memory.
    pub fn writes(&self, index: usize) -> bool {
        match &self.group {
            Group::Linears(outputs) => outputs.iter().any(|output| output.last_op() == index),
            _ => true,
        }
    }
}

fn has_empty_operand(op: &Op) -> bool {
    op.views().any(|view| view.count() == 0)
}

impl BoundStep {
    pub fn new(step: Step<Memory>, target: &Target) -> Self {
        let op = &step.ops[0];
        let algo = match (&step.group, &op.kind) {
            (Group::Linears(outputs), _) => {
                Algo::Linears(LinearLaunch::all(&step.ops, outputs, target))
            }
            (Group::RopesAndCopies, _) => {
                Algo::RopesAndCopies(RopeCopyLaunch::new(&step.ops).into())
            }
            (Group::Single, Kind::Attention(..)) if op.output.count() > 0 => {
                AttentionChoice::new(op, target).map_or(Algo::Fixed, Algo::Attention)
            }
            _ if has_empty_operand(op) => Algo::Fixed,
            (
                _,
                Kind::Matmul
                | Kind::QMatmul(_)
                | Kind::GroupedMatmul(_)
                | Kind::GroupedMatmulSum(_),
            ) => Algo::Matmul(MatmulChoice::new(op, target)),
            _ => Convolution::of(op).map_or(Algo::Fixed, |convolution| {
                Algo::Conv(ConvChoice::new(&convolution, target))
            }),
        };
        Self { step, algo }
    }

    pub fn lower(&mut self, target: &Target, stream: &mut dyn Stream) -> Result<()> {
        let (ops, op) = (&self.step.ops[..], &self.step.ops[0]);
        let mut launcher = Launcher {
            stream,
            target,
            op_name: op.name,
        };
        launcher.scoped(|launcher| match (&mut self.algo, &self.step.group) {
            (Algo::Linears(launches), ..) => launcher.linears(launches, ops),
            (Algo::Matmul(choice), ..) => launcher.chosen_matmul(choice, op),
            (Algo::Attention(choice), ..) => launcher.attention(choice, op),
            (Algo::Conv(choice), ..) => launcher.conv(choice, op),
            (_, &Group::InOrder(order)) => launcher.in_row_order(order, op),
            (_, Group::MultiTensor) => launcher.multi_tensor(ops),
            (Algo::RopesAndCopies(launch), ..) => launcher.ropes_and_copies(launch, ops),
            _ => launcher.fixed(op),
        })
    }
}

impl Launcher<'_> {
    fn fixed(&mut self, op: &Op) -> Result<()> {
        let out = &op.output;
        match (op.kind, &op.inputs[..]) {
            // Ids that point into an empty destination are still reported.
            (Kind::Index { op, dim }, [src, ids]) if !op.is_gather() => {
                self.scatter(op, dim, src, ids, out)
            }
            (Kind::Share, _) => Ok(()),
            _ if out.count() == 0 => Ok(()),
            (Kind::Index { op, dim }, [src, ids]) => self.gather(op, dim, src, ids, out),
            (Kind::Dequantize(quant), [blocks, ids @ ..]) => {
                self.dequantize(quant, blocks, 0, ids.first(), out)
            }
            (Kind::AttentionBackward(..), _) if op.inputs[..3].iter().all(|x| x.count() > 0) => {
                self.attention_backward(op)
            }
            // Sums of nothing.
            _ if has_empty_operand(op) => self.fill(0, out),
            (Kind::Copy, [src]) => self.copy(src, out),
            (Kind::Fill(value), []) => self.fill(value.bits(), out),
            (Kind::Cast, [src]) => self.cast(src, out),
            (Kind::Unary(op, scalars), [src]) => self.unary(op, scalars, src, out),
            (Kind::Binary(op), [lhs, rhs]) => self.binary(op, lhs, rhs, out),
            (Kind::Compare(op), [lhs, rhs]) => self.compare(op, lhs, rhs, out),
            (Kind::Pointwise(expr), inputs) => self.pointwise(&expr, inputs, out),
            (Kind::Select, [condition, yes, no]) => self.select(condition, yes, no, out),
            (Kind::Reduce(op), [src]) => self.reduce(op, src, out),
            (Kind::Sample(how), [logits]) => self.sample(how, logits, out),
            (Kind::Normalize(op, epsilon), inputs) => {
                self.normalize((op, epsilon.to_f32()), inputs, out, None)
            }
            (Kind::NormalizeBackward(op, epsilon), inputs) => {
                self.normalize_backward((op, epsilon.to_f32()), inputs, out, None)
            }
            (Kind::Training(op), inputs) => self.training(op, inputs, out),
            (Kind::Moments(op, epsilon), [src]) => self.moments(op, epsilon.to_f32(), src, out),
            (Kind::Rope(style) | Kind::NormRope(style, _), _) => self.rope(style, op),
            (Kind::ArgSort { descending }, [src]) => self.arg_sort(descending, src, out),
            (Kind::Resample(op), [src]) => self.resample(op, src, out),
            (
                Kind::Random {
                    op,
                    seed,
                    draw,
                    parameters,
                },
                [],
            ) => self.random(op, seed, draw, parameters, out),
            _ => Err(Error::invalid(self.op_name, "wrong number of operands")),
        }
    }
}
