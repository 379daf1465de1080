//! Gradients as closures. Unlike a custom op's `bwd`, a rule keeps only what it captures, and is
//! told which gradients are wanted.

use crate::op::{BackpropOp, Op};
use crate::{bail, Error, Result, Tensor};
use std::sync::Arc;

type Gradients = dyn Fn(&Tensor, &[bool]) -> Result<Vec<Option<Tensor>>> + Send + Sync;

pub struct Rule {
    name: &'static str,
    gradients: Box<Gradients>,
}

/// Whether gradients get graphs of their own, for derivatives of a higher order.
pub fn keeps_graph() -> bool {
    crate::backprop::CANDLE_GRAD_DO_NOT_DETACH.with(|keeps| *keeps)
}

fn attach(result: &Tensor, inputs: &[&Tensor], rule: Rule) -> Tensor {
    let rule = Arc::new(rule);
    let op = BackpropOp::new(inputs, |inputs| Op::Rule(inputs, rule.clone()));
    result.new_node(op, false)
}

/// Ties `result`, which has no graph, to `inputs`. Only if one of those has a graph is `make`
/// called, with the result. What it returns takes the result's gradient, and which inputs want one.
/// That should hold only detached tensors.
#[inline]
pub fn with_gradient<const N: usize, F>(
    name: &'static str,
    result: Tensor,
    inputs: [&Tensor; N],
    make: impl FnOnce(&Tensor) -> F,
) -> Tensor
where
    F: Fn(&Tensor, [bool; N]) -> Result<[Option<Tensor>; N]> + Send + Sync + 'static,
{
    if !inputs.iter().any(|input| input.track_op()) {
        return result;
    }
    let of = make(&result);
    let gradients = Box::new(move |grad: &Tensor, wanted: &[bool]| {
        Ok(of(grad, std::array::from_fn(|at| wanted[at]))?.into())
    });
    attach(&result, &inputs, Rule { name, gradients })
}

/// For an op that has no gradient: `backward` fails if it would need one.
#[inline]
pub fn without_gradient(name: &'static str, result: Tensor, inputs: &[&Tensor]) -> Tensor {
    if !inputs.iter().any(|input| input.track_op()) {
        return result;
    }
    attach(&result, inputs, refusal(name))
}

fn refusal(name: &'static str) -> Rule {
    let gradients =
        Box::new(move |_: &Tensor, _: &[bool]| Err(Error::BackwardNotSupported { op: name }.bt()));
    Rule { name, gradients }
}

/// For a tensor that an in-place op has written. What was written is not kept, since it may have been
/// computed from the tensor itself.
pub(super) fn dead_end(name: &'static str) -> BackpropOp {
    BackpropOp::of(Op::Rule(Vec::new(), Arc::new(refusal(name))))
}

/// The gradients of a fused op, from the ordinary ops that it stands for.
pub fn by_recomputing<const N: usize>(
    inputs: [&Tensor; N],
    (grad, wanted): (&Tensor, [bool; N]),
    decomposed: impl FnOnce(&[Tensor; N]) -> Result<Tensor>,
) -> Result<[Option<Tensor>; N]> {
    let leaves = std::array::from_fn(|at| inputs[at].new_node(BackpropOp::none(), wanted[at]));
    let mut store = decomposed(&leaves)?.backward_from(grad.clone())?;
    let mut found = [const { None }; N];
    for (found, leaf) in found
        .iter_mut()
        .zip(&leaves)
        .filter(|(_, leaf)| leaf.is_variable())
    {
        // A factor of zero cuts the graph.
        *found = Some(
            store
                .remove(leaf)
                .map_or_else(|| leaf.zeros_like(), |grad| Ok(grad.detach()))?,
        );
    }
    Ok(found)
}

impl Rule {
    pub(crate) fn apply(
        &self,
        inputs: &[Tensor],
        grad: &Tensor,
        wanted: &[bool],
    ) -> Result<Vec<Option<Tensor>>> {
        let mut found = (self.gradients)(&grad.detach(), wanted)?;
        if keeps_graph() {
            let (name, all) = (self.name, Vec::from_iter(inputs.iter().chain([grad])));
            for gradient in found.iter_mut().flatten() {
                let gradients = Box::new(move |_: &Tensor, _: &[bool]| {
                    bail!("backward is not supported for the gradient of {name}")
                });
                *gradient = attach(gradient, &all, Rule { name, gradients });
            }
        }
        Ok(found)
    }
}
