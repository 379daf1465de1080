//! A rope or an attention writes its result where a copy would have moved it.

use crate::fusion::regions::{destinations, seen_through};
use crate::fusion::Window;
use crate::{Kind, Op};

pub fn apply(window: &mut Window, at: usize) -> Option<()> {
    let copy = window.op(at).filter(|op| matches!(op.kind, Kind::Copy))?;
    let (early, source) = window.source(&copy.inputs[0], at)?;
    matches!(
        source.kind,
        Kind::Rope(_) | Kind::NormedRope(..) | Kind::Attend(..)
    )
    .then_some(())?;
    let output = seen_through(
        &source.output,
        &destinations(&copy.inputs[0], &copy.output)?,
    )?;
    let fits = match source.kind {
        Kind::Rope(_) => output.strides[3] == 1,
        Kind::NormedRope(..) => output.is_packed(),
        _ => output.clone().transposed(1, 2).is_whole(),
    };
    let fused = fits.then(|| Op {
        output,
        ..source.clone()
    })?;
    window.replace(at, fused, &[early])
}
