//! Attention reads its operands where they were before they were copied or scaled.

use super::decomposed::scaling;
use crate::fusion::graph::Graph;
use crate::ir::alias::seen_through;
use crate::ir::{Kind, Scalar};

const VALUES: usize = 2;

pub fn apply(graph: &mut Graph, at: usize) -> Option<()> {
    matches!(graph.op(at)?.kind, Kind::Attention(..)).then_some(())?;
    for input in 0..=VALUES {
        while skip_source(graph, at, input).is_some() {}
    }
    Some(())
}

fn skip_source(graph: &mut Graph, at: usize, input: usize) -> Option<()> {
    let op = graph.op(at)?;
    let (early, source) = graph.source(&op.inputs[input], at)?;
    let factor = match source.kind {
        Kind::Copy => Scalar::constant(1.0),
        _ => scaling(source).filter(|_| input != VALUES)?,
    };
    let view = seen_through(&op.inputs[input], &source.inputs[0])?;
    view.is_vectorized().then_some(())?;
    let mut fused = op.clone();
    fused.inputs[input] = view;
    if let Kind::Attention(attention, _) = &mut fused.kind {
        attention.scale = Some(attention.scale.times(factor)).filter(|scale| scale.is_normal())?;
    }
    graph.replace(at, fused, &[early])
}
