//! A rope in f32 reads its cosines and sines as the halves that they were cast from.

use crate::fusion::regions::seen_through;
use crate::fusion::Window;
use crate::{DType, Kind, View};

pub fn apply(window: &mut Window, at: usize) -> Option<()> {
    let op = window.op(at)?;
    (matches!(op.kind, Kind::Rope(_)) && op.output.dtype == DType::F32).then_some(())?;
    [1, 2]
        .map(|table| skip_cast(window, at, table))
        .into_iter()
        .flatten()
        .next()
}

fn skip_cast(window: &mut Window, at: usize, table: usize) -> Option<()> {
    let rope = window.op(at)?;
    let (early, cast) = window.writers(&rope.inputs[table], at).next()?;
    let widens = matches!(cast.kind, Kind::Cast)
        && cast.output.is_whole()
        && matches!(cast.inputs[0].dtype, DType::F16 | DType::BF16);
    let mut fused = widens.then(|| rope.clone())?;
    fused.inputs[table] =
        seen_through(&rope.inputs[table], &cast.inputs[0]).filter(View::is_packed)?;
    window.bypass(at, fused, early)
}
