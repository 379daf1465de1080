//! Pointwise expressions, which one kernel interprets.

use super::launcher::{Launcher, View};
use super::strided::StridedIter;
use super::vectorize::{is_worth_transposing, suits_one_piece, vectors_of, Vectors};
use crate::arch::Target;
use crate::error::Result;
use crate::ir::span::collapsed;
use crate::ir::{self, Action, DType, Expr, Storage};
use candle_kernels::hip::args::{
    self, Expr as Program, ExprArgs, ExprStep, ELEMENTS_PER_THREAD, EXPR_VECTOR_SIZE, MAX_RANK,
    VECTORS_PER_THREAD,
};
use candle_kernels::hip::table;

const _: () = assert!(
    Expr::<usize>::MAX_STEPS == args::MAX_EXPR_STEPS as usize
        && Expr::<usize>::MAX_INPUTS == args::MAX_EXPR_INPUTS as usize
);

/// Whether the kernel can walk the view, in one piece and at about the speed of a single op.
pub fn suits_pointwise<B: Storage>(view: &ir::View<B>, target: &Target) -> bool {
    suits_one_piece(view, target)
        && (view.rank() <= MAX_RANK as usize || collapsed(view).len() <= MAX_RANK as usize)
        && !is_worth_transposing(view, &target.tuning)
}

/// The expression as the kernels take it.
pub fn encode(expr: &Expr) -> Program {
    let mut program = Program::default();
    for (encoded, &step) in program.steps.iter_mut().zip(expr.steps()) {
        *encoded = encode_step(step);
    }
    program.length = expr.steps().len() as u32;
    program
}

pub fn encode_step((action, dtype): (Action, DType)) -> ExprStep {
    let mut step = ExprStep {
        dtype: dtype as u32,
        ..ExprStep::default()
    };
    (step.form, step.op) = match action {
        Action::Cast => (args::STEP_CAST, 0),
        Action::Unary(op, scalars) => {
            step.scalars = scalars.map(|scalar| scalar.bits() as u32);
            (args::STEP_UNARY, op as u32)
        }
        Action::Binary(op) => (args::STEP_BINARY, op as u32),
        Action::Swapped(op) => (args::STEP_SWAPPED, op as u32),
    };
    step
}

impl Launcher<'_> {
    pub(super) fn pointwise(&mut self, expr: &Expr, inputs: &[View], dst: &View) -> Result<()> {
        let width = EXPR_VECTOR_SIZE as usize;
        let is_vectorized = dst.count().is_multiple_of(width)
            && vectors_of(dst, width) == Some(Vectors::Whole)
            && inputs.iter().all(|view| vectors_of(view, width).is_some());
        let mut args = ExprArgs {
            count: dst.count() as u32,
            input_count: inputs.len() as u32,
            dst_type: dst.dtype as u32,
            dst: StridedIter::new([dst]).operand(0),
            expr: encode(expr),
            ..ExprArgs::default()
        };
        for (index, input) in inputs.iter().enumerate() {
            args.input_types[index] = input.dtype as u32;
            args.inputs[index] = StridedIter::new([input]).operand(0);
        }
        let (form, share) = match is_vectorized {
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
