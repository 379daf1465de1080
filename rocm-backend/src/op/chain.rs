//! Chains of elementwise ops on floats.

use super::{Kind, Op};
use crate::{DType, Unary, View};
use candle_kernels::hip::args::{
    Expr, ExprStep, MAX_EXPR_INPUTS, STEP_BINARY, STEP_CAST, STEP_SWAPPED, STEP_UNARY,
};

/// The first input starts the program, and each binary step takes the next. The inputs have as
/// many elements as the output, and meet in row-major order whatever their shapes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chain(pub(crate) Expr);

pub fn is_chainable(view: &View) -> bool {
    matches!(view.dtype, DType::F32 | DType::F16 | DType::BF16)
}

/// Those that `expr.h` has.
fn is_in_programs(op: Unary) -> bool {
    use Unary::*;
    let cheap = matches!(op, Abs | Affine | Neg | Recip | Relu | Sqr | Sqrt);
    cheap || matches!(op, Exp | Gelu | GeluErf | Sigmoid | Silu | Tanh)
}

impl Chain {
    /// `None` if the op is not elementwise, or chains cannot do it.
    pub(crate) fn of(op: &Op) -> Option<Self> {
        let (form, code, scalars) = match op.kind {
            Kind::Chain(chain) => return Some(chain),
            Kind::Copy | Kind::Cast => (STEP_CAST, 0, [0; 2]),
            Kind::Unary(op, scalars) if is_in_programs(op) => (STEP_UNARY, op as u32, scalars),
            Kind::Binary(op) => (STEP_BINARY, op as u32, [0; 2]),
            _ => return None,
        };
        let step = ExprStep {
            form,
            op: code,
            dtype: op.output.dtype as u32,
            scalars: scalars.map(|bits| bits as u32),
        };
        let floats = op.inputs.iter().chain([&op.output]).all(is_chainable);
        Self::default().followed_by(&[step]).filter(|_| floats)
    }

    fn steps(&self) -> &[ExprStep] {
        &self.0.steps[..self.0.length as usize]
    }

    fn followed_by(mut self, steps: &[ExprStep]) -> Option<Self> {
        let free = &mut self.0.steps[self.0.length as usize..];
        free.get_mut(..steps.len())?.copy_from_slice(steps);
        self.0.length += steps.len() as u32;
        let takes_input = |step: &&ExprStep| matches!(step.form, STEP_BINARY | STEP_SWAPPED);
        (self.steps().iter().filter(takes_input).count() < MAX_EXPR_INPUTS as usize).then_some(self)
    }

    /// This chain's result stands for `next`'s input number `input`.
    pub(crate) fn feeding(self, mut next: Self, input: usize) -> Option<Self> {
        match (input, &mut next.0.steps[0].form) {
            (0, _) => {}
            (1, form @ &mut STEP_BINARY) => *form = STEP_SWAPPED,
            _ => return None,
        }
        self.followed_by(next.steps())
    }
}
