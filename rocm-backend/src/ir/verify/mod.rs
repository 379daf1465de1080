//! The one verifier. Every op passes it when it is submitted, so that a mistake is reported by the
//! call that made it, and so does every op that fusion makes. Lowering and kernels trust the rest.

mod attention;
mod dense;
mod quant;
#[cfg(test)]
mod tests;
mod training;
mod verifier;

pub use verifier::describe_operands;

use super::op::Kind;
use super::view::{Storage, View};
use crate::error::Result;
use verifier::{extent_of, Verifier};

#[inline]
pub fn verify<B: Storage>(
    name: &'static str,
    kind: &Kind<B::Size>,
    inputs: &[View<B>],
    output: &View<B>,
) -> Result<()> {
    let op = Verifier {
        name,
        kind,
        inputs,
        output,
    };
    if let Kind::Attention(attention, has) = kind {
        return op.check_attention(attention, *has);
    }
    for view in inputs {
        extent_of(view).map_err(|reason| op.refusal(reason))?;
    }
    extent_of(output).map_err(|reason| op.refusal(reason))?;
    let is_laid_out = match kind {
        Kind::Copy | Kind::Share | Kind::Fill(_) | Kind::Pointwise(_) => true,
        Kind::Rope(_) | Kind::NormRope(..) => true,
        _ => output.is_contiguous() && (kind.is_scatter() || output.offset == 0),
    };
    op.require(is_laid_out, "the destination must be contiguous")?;
    match *kind {
        Kind::AttentionBackward(ref attention, has, _) => {
            op.check_attention_backward(attention, has)
        }
        Kind::Training(training) => op.check_training(training),
        Kind::Dequantize(quant) => op.check_dequantize(quant),
        Kind::QMatmul(quant) | Kind::GroupedMatmul(quant) | Kind::GroupedMatmulSum(quant) => {
            op.check_qmatmul(quant)
        }
        _ => op.check_dtypes().and_then(|()| op.check_shapes()),
    }
}
