//! max, subtract, exp, sum and divide along the last dimension are a softmax.

use super::spelled::{before, by_row, reduces, shared_source};
use crate::fusion::Window;
use crate::op::is_chainable;
use crate::{Binary, Kind, Normalize, Op, Reduction, Unary};

pub fn apply(window: &mut Window, at: usize) -> Option<()> {
    let divide = window.op(at)?;
    let (powers, sum) = by_row(window, (at, divide), Binary::Div)?;
    let exp = shared_source(window, powers, sum.0)?;
    let subtract = before(window, exp)?;
    let (rows, max) = by_row(window, subtract, Binary::Sub)?;
    let matches = matches!(exp.1.kind, Kind::Unary(Unary::Exp, _))
        && reduces(sum.1, Reduction::Sum, powers)
        && reduces(max.1, Reduction::Max, rows)
        && is_chainable(rows);
    let kind = Kind::Normalize {
        op: Normalize::Softmax,
        epsilon: 0.0,
    };
    let fused = matches.then(|| Op::new("softmax", kind, [rows.clone()], divide.output.clone()))?;
    fused.check(window.pending(at)?.submitter.gpu).ok()?;
    window.replace(at, fused, &[max.0, subtract.0, exp.0, sum.0])
}
