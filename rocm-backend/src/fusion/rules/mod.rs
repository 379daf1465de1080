//! Rules that rewrite several ops as one. Each looks back from the last op of its pattern, and
//! gives `None` where it changes nothing.

mod attention;
mod attention_casts;
mod attention_operands;
mod chain;
mod into_place;
mod norm;
mod normed_rope;
mod repeated_heads;
mod rope_tables;
mod softmax;
mod spelled;

use super::Window;
use crate::op::is_chainable;
use crate::{Kind, Op, Unary};

type Rule = fn(&mut Window, usize) -> Option<()>;

/// The rules whose patterns end in this kind of op, in order. One may complete the next's pattern.
fn patterns(kind: &Kind) -> &'static [Rule] {
    match kind {
        Kind::Binary(_) => &[softmax::apply, norm::apply],
        Kind::Rope(_) | Kind::NormedRope(..) => &[rope_tables::apply, normed_rope::apply],
        Kind::Matmul | Kind::Attend(..) | Kind::Cast => &[
            attention::apply,
            attention_operands::apply,
            attention_casts::apply,
            attention_operands::apply,
            repeated_heads::apply,
        ],
        Kind::Copy => &[into_place::apply],
        _ => &[],
    }
}

/// How far beyond the ops that are about to start a pattern may end.
const PATTERN_REACH: usize = 48;
/// Chains take any elementwise ops, so they wait until the patterns have had theirs.
const CHAIN_REACH: usize = 8;

/// The first `due` ops are about to start.
pub fn rewrite(window: &mut Window, due: usize) {
    let length = window.slots.len();
    for at in 0..length.min(due + PATTERN_REACH) {
        for rule in window.op(at).map_or(&[][..], |op| patterns(&op.kind)) {
            rule(window, at);
        }
    }
    for at in 0..length.min(due + CHAIN_REACH) {
        while chain::apply(window, at).is_some() {}
    }
}

/// The factor and addend, if the op is `affine`.
fn affine(op: &Op) -> Option<[f32; 2]> {
    let Kind::Unary(Unary::Affine, scalars) = op.kind else {
        return None;
    };
    is_chainable(&op.output).then(|| scalars.map(|bits| f32::from_bits(bits as u32)))
}

/// The factor, if the op only multiplies by a positive number.
fn scaling(op: &Op) -> Option<f32> {
    let [factor, addend] = affine(op)?;
    (factor.is_normal() && factor > 0.0 && addend == 0.0).then_some(factor)
}
