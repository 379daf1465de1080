//! Rules that rewrite several ops as one of the special kernels. Each looks back from the last op
//! of its pattern, and gives `None` where it changes nothing.

mod attention;
mod attention_casts;
mod attention_operands;
mod broadcasts;
mod copy_elision;
mod decomposed;
mod experts;
mod gqa;
mod norm;
mod norm_rope;
mod rope_tables;
mod scores;
mod softmax;

use super::graph::Graph;
use crate::ir::{Kind, Symbol};

type Rule = fn(&mut Graph, usize) -> Option<()>;

/// The rules whose patterns end in this kind of op, in order. One may complete the next's pattern.
fn rules_for(kind: &Kind<Symbol>) -> &'static [Rule] {
    match kind {
        Kind::Binary(_) => &[softmax::apply, norm::apply],
        Kind::Select => &[broadcasts::apply],
        Kind::Rope(_) => &[rope_tables::apply, norm_rope::apply],
        Kind::Matmul | Kind::Attention(..) => {
            &[attention::apply, attention_operands::apply, gqa::apply]
        }
        Kind::Cast => &[
            attention_casts::apply,
            attention_operands::apply,
            gqa::apply,
        ],
        Kind::GroupedMatmul(_) => &[experts::unsort],
        Kind::Reduce(_) => &[experts::sum_slots],
        Kind::Copy => &[copy_elision::apply],
        _ => &[],
    }
}

pub fn rewrite(graph: &mut Graph) {
    for at in graph.places() {
        for rule in graph.op(at).map_or(&[][..], |op| rules_for(&op.kind)) {
            rule(graph, at);
        }
    }
}
