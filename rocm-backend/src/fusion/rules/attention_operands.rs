//! Attention reads its operands where they were before they were copied or scaled.

use super::scaling;
use crate::fusion::regions::seen_through;
use crate::fusion::Window;
use crate::Kind;

const VALUES: usize = 2;

pub fn apply(window: &mut Window, at: usize) -> Option<()> {
    matches!(window.op(at)?.kind, Kind::Attend(..)).then_some(())?;
    for input in 0..=VALUES {
        while skip_source(window, at, input).is_some() {}
    }
    Some(())
}

fn skip_source(window: &mut Window, at: usize, input: usize) -> Option<()> {
    let op = window.op(at)?;
    let (early, source) = window.source(&op.inputs[input], at)?;
    let factor = match source.kind {
        Kind::Copy => 1.0,
        _ => scaling(source).filter(|_| input != VALUES)?,
    };
    let view = seen_through(&op.inputs[input], &source.inputs[0])?;
    view.is_packed().then_some(())?;
    let mut fused = op.clone();
    fused.inputs[input] = view;
    if let Kind::Attend(attention, _) = &mut fused.kind {
        attention.scale = Some(attention.scale * factor).filter(|scale| scale.is_normal())?;
    }
    window.replace(at, fused, &[early])
}
