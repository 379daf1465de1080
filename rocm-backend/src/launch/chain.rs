//! Chains of elementwise ops.

use super::joint::{collapse, packing, spans_of, Joint, Packing};
use super::{Launcher, Limits};
use crate::op::Chain;
use crate::{DType, Result, View};
use candle_kernels::hip::args::{
    ExprArgs, ELEMENTS_PER_THREAD, EXPR_VECTOR_SIZE, MAX_RANK, VECTORS_PER_THREAD,
};
use candle_kernels::hip::table;

/// Whether a chain can walk the view, in one piece and at about the speed of a single op.
pub fn suits_chain(view: &View, limits: &Limits) -> bool {
    view.count().max(view.reach()) < limits.piece
        && collapse(spans_of([view], view.rank())).len() <= MAX_RANK as usize
        && !super::map::is_worth_transposing(view)
}

impl Launcher<'_> {
    pub(super) fn chain(&mut self, chain: Chain, inputs: &[View], dst: &View) -> Result<()> {
        let packet = EXPR_VECTOR_SIZE as usize;
        let packed = dst.count().is_multiple_of(packet)
            && packing(dst, packet) == Some(Packing::Whole)
            && inputs.iter().all(|view| packing(view, packet).is_some());
        let mut args = ExprArgs {
            count: dst.count() as u32,
            input_count: inputs.len() as u32,
            dst_type: dst.dtype as u32,
            dst: Joint::new([dst])?.operand(0),
            expr: chain.0,
            ..ExprArgs::default()
        };
        for (index, input) in inputs.iter().enumerate() {
            args.input_types[index] = input.dtype as u32;
            args.inputs[index] = Joint::new([input])?.operand(0);
        }
        let (form, share) = match packed {
            true => (
                table::ExprAccess::Vectorized,
                EXPR_VECTOR_SIZE * VECTORS_PER_THREAD,
            ),
            false => (table::ExprAccess::Strided, ELEMENTS_PER_THREAD),
        };
        let kernel = self.kernel(table::EXPR, form, DType::U8)?;
        self.launch(&kernel, dst.count().div_ceil(share as usize), &args)
    }
}
