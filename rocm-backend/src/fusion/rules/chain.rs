//! An elementwise op absorbs the one that makes an input for it alone.

use crate::fusion::regions::destinations;
use crate::fusion::Window;
use crate::launch::suits_chain;
use crate::op::Chain;
use crate::{Kind, Op};

pub fn apply(window: &mut Window, at: usize) -> Option<()> {
    let pending = window.pending(at)?;
    let (op, limits) = (&pending.op, &pending.submitter.limits);
    let last = Chain::of(op)?;
    let (early, fused) = op.inputs.iter().enumerate().find_map(|(input, view)| {
        let (early, source) = window.source(view, at)?;
        let chain = Chain::of(source)?.feeding(last, input)?;
        let output = match op.kind {
            Kind::Copy => destinations(view, &op.output)?,
            _ => view.is_whole().then(|| op.output.clone())?,
        };
        let others = (op.inputs[..input].iter()).chain(&op.inputs[input + 1..]);
        let fused = Op {
            name: op.name,
            kind: Kind::Chain(chain),
            inputs: source.inputs.iter().chain(others).cloned().collect(),
            output,
        };
        let suits =
            (fused.inputs.iter().chain([&fused.output])).all(|view| suits_chain(view, limits));
        suits.then_some((early, fused))
    })?;
    window.replace(at, fused, &[early])
}
