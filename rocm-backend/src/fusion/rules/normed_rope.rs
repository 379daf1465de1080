//! A rope takes the RMS norm of each head that comes before it.

use crate::fusion::regions::seen_through;
use crate::fusion::Window;
use crate::{Kind, Normalize, View};

/// A head's threads add their squares within the narrowest wave.
const MOST_LANES: usize = 32;

pub fn apply(window: &mut Window, at: usize) -> Option<()> {
    let rope = window.op(at)?;
    let Kind::Rope(pairs) = rope.kind else {
        return None;
    };
    let heads = &rope.inputs[0];
    let (early, norm) = window.source(heads, at)?;
    let (
        Kind::Normalize {
            op: Normalize::RmsNorm,
            epsilon,
        },
        [rows, gain],
    ) = (norm.kind, &norm.inputs[..])
    else {
        return None;
    };
    let size = heads.dims[3];
    let lanes = size / 2 / heads.dtype.vector_size();
    let fits = gain.dims[..] == [size]
        && heads.has_packed_rows(size)
        && lanes.is_power_of_two()
        && lanes <= MOST_LANES;

    let mut fused = fits.then(|| rope.clone())?;
    fused.kind = Kind::NormedRope(pairs, epsilon);
    fused.inputs[0] = seen_through(heads, rows)?;
    fused.inputs.push(gain.clone());
    fused
        .inputs
        .iter()
        .chain([&fused.output])
        .all(View::is_packed)
        .then_some(())?;
    window.replace(at, fused, &[early])
}
