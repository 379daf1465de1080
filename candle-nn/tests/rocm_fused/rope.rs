//! Rotary embeddings, in their three layouts.

use candle_nn::rotary_emb::{rope, rope_i, rope_thd};
use test_support::judge::{close, map};
use test_support::*;

#[derive(Clone, Copy, Debug)]
enum Layout {
    Halves,
    Interleaved,
    PositionsFirst,
}

#[test]
fn rotations() {
    let layouts = [Layout::Halves, Layout::Interleaved, Layout::PositionsFirst];
    let forms = pairs(&layouts, &[false, true]);
    for_all(
        &pairs(&forms, &FLOATS),
        4,
        |case, ((layout, angles_per_sequence), dtype)| {
            let (batch, heads) = (case.between(1, 3), case.between(1, 5));
            let (positions, half) = (case.pick(&[1, 1, 2, 7, 17]), case.size(72));
            let dims = match layout {
                Layout::PositionsFirst => [batch, positions, heads, 2 * half],
                _ => [batch, heads, positions, 2 * half],
            };
            let table = match angles_per_sequence {
                true => vec![batch, positions, half],
                false => vec![positions + case.between(0, 2), half],
            };
            let x = case.dense_operand(dtype, &dims, Values::Plain)?;
            let cos = case.dense_operand(dtype, &table, Values::Plain)?;
            let sin = case.dense_operand(dtype, &table, Values::Plain)?;
            let rotate = match layout {
                Layout::Halves => rope,
                Layout::Interleaved => rope_i,
                Layout::PositionsFirst => rope_thd,
            };
            let want = rotate(&x.wide, &cos.wide, &sin.wide)?;
            // Two products of values up to 4.
            close(
                &rotate(&x.gpu, &cos.gpu, &sin.gpu)?,
                dtype,
                &want,
                &map(&want, |_| 32.)?,
            )
        },
    );
}
