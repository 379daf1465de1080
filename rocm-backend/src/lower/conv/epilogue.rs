//! The elementwise ops on a convolution's result: those that its kernel runs, and the rest.

use super::geometry::{area, narrow, Convolution};
use crate::error::Result;
use crate::ir::{Action, Binary, DType, Expr, Unary};
use crate::lower::launcher::{Launcher, View};
use crate::lower::pointwise::encode_step;
use candle_kernels::hip::args::{ConvChannelStep, ConvOutput, ExprStep, QUAD, STEP_UNARY};

/// The longest start of the epilogue that the kernels can run, and the number of its steps. That is
/// a few ops with a value for each channel, such as a bias or a batch norm, and then activations
/// and one op with any operand.
pub fn fused_part(convolution: &Convolution) -> (ConvOutput, usize) {
    let (dst, own) = (convolution.dst, convolution.src.dtype);
    let mut output = ConvOutput {
        channels: dst.dims[1] as u32,
        pixels: area(dst) as u32,
        ..ConvOutput::default()
    };
    let (expr, others) = convolution.epilogue.unwrap_or((&Expr::IDENTITY, &[]));
    let (mut longest, mut others, mut is_rounded) = ((output, 0), others.iter(), true);
    for (at, &(action, dtype)) in expr.steps().iter().enumerate() {
        let other = action.binary().and_then(|_| others.next());
        let is_taken = match action {
            _ if dtype != own && dtype != DType::F32 => None,
            Action::Cast => Some(()),
            _ => (other.and_then(|other| add_channel_step(&mut output, action, other, is_rounded)))
                .or_else(|| add_last_step(&mut output, (action, dtype), other, own)),
        };
        if is_taken.is_none() {
            break;
        }
        // A cast to f32 leaves the value as it was.
        is_rounded = dtype == own || (is_rounded && action == Action::Cast);
        if dtype == own {
            longest = (output, at + 1);
        }
    }
    longest
}

/// Those of the value so far and of the operand, in a sum or a difference.
fn signs_of(action: Action) -> Option<[f32; 2]> {
    match action {
        Action::Binary(Binary::Sub) => Some([1., -1.]),
        Action::Swapped(Binary::Sub) => Some([-1., 1.]),
        _ => matches!(action.binary()?, Binary::Add | Binary::Mul).then_some([1.; 2]),
    }
}

fn add_channel_step(
    output: &mut ConvOutput,
    action: Action,
    other: &View,
    rounds: bool,
) -> Option<()> {
    let is_even = |dim: usize| other.dims[dim] == 1 || other.strides[dim] == 0;
    (output.last_step_count == 0 && is_even(0) && is_even(2)).then_some(())?;
    let (at, signs) = (output.channel_step_count, signs_of(action)?);
    *output.channel_steps.get_mut(at as usize)? = ConvChannelStep {
        data: other.address(),
        dtype: other.dtype as u32,
        stride: other.strides[1] as u32,
        multiplies: (action.binary() == Some(Binary::Mul)).into(),
        signs,
    };
    output.rounded_inputs |= u32::from(rounds) << at;
    output.channel_step_count += 1;
    Some(())
}

fn add_last_step(
    output: &mut ConvOutput,
    step @ (action, dtype): (Action, DType),
    other: Option<&View>,
    own: DType,
) -> Option<()> {
    use Unary::*;
    let at = output.last_step_count as usize;
    (dtype == own && at < output.last_steps.len()).then_some(())?;
    match (action, other) {
        (Action::Unary(Affine | Gelu | GeluErf | Relu | Sigmoid | Silu, _), _) => {}
        (_, Some(other)) if !(output.last_steps[..at].iter()).any(is_binary) => {
            output.signs = signs_of(action)?;
            output.other = other.address();
            output.other_strides = narrow(&other.strides);
            output.other_has_quads = other.has_vector_rows(QUAD as usize).into();
        }
        _ => return None,
    }
    output.last_steps[at] = encode_step(step);
    output.last_step_count += 1;
    Some(())
}

fn is_binary(step: &ExprStep) -> bool {
    step.form != STEP_UNARY
}

impl Launcher<'_> {
    /// Contiguous memory for a value on the way to `dst`: that itself, if it has the type.
    pub(super) fn room_before(&mut self, dst: &View, dtype: DType) -> Result<View> {
        match dtype == dst.dtype {
            true => Ok(dst.clone()),
            false => self.scratch(dtype, &dst.dims),
        }
    }

    /// For a kernel that runs what it can of the epilogue.
    pub(super) fn with_epilogue(
        &mut self,
        convolution: &Convolution,
        launch: impl FnOnce(&mut Self, ConvOutput) -> Result<()>,
    ) -> Result<()> {
        let (mut output, done) = fused_part(convolution);
        let value = self.room_before(convolution.dst, convolution.src.dtype)?;
        output.dst = value.address();
        launch(self, output)?;
        self.finish_epilogue(convolution, done, value)
    }

    /// `value` is what its first `done` steps gave, and may lie anywhere.
    pub(super) fn finish_epilogue(
        &mut self,
        convolution: &Convolution,
        done: usize,
        mut value: View,
    ) -> Result<()> {
        let (expr, others) = convolution.epilogue.unwrap_or((&Expr::IDENTITY, &[]));
        let taken = (expr.steps()[..done].iter()).filter_map(|step| step.0.binary());
        let (dst, mut others) = (convolution.dst, &others[taken.count()..]);
        for part in expr.parts_from(done) {
            let result = self.room_before(dst, part.result(value.dtype))?;
            let own;
            (own, others) = others.split_at(part.input_count() - 1);
            self.pointwise(&part, &[&[value], own].concat(), &result)?;
            value = result;
        }
        match value == *dst {
            true => Ok(()),
            false => self.copy(&value, &dst.reshaped(&value.dims)),
        }
    }
}
